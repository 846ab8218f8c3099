from types import SimpleNamespace

import pytest

from weightsmith import WeightsmithError
from weightsmith.loaders.hub.refusals import check_answer


def test_a_redirect_away_from_https_is_refused():
    answer = SimpleNamespace(
        status_code=200, url="http://127.0.0.1/file", headers={}, raise_for_status=lambda: None
    )
    check_answer(answer, "http://127.0.0.1/asked")
    with pytest.raises(WeightsmithError, match="not HTTPS"):
        check_answer(answer, "https://127.0.0.1/asked")
