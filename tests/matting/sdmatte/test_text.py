import json

import pytest

from weightsmith import WeightsmithError
from weightsmith.matting.sdmatte.text import tokenize
from weightsmith.tests.support import comfyui, shared


def test_ids_equal_the_official_ones():
    examples = json.loads(shared("sdmatte/configs/tokenizer.json").read_bytes())["examples"]
    for example in examples:
        assert tokenize(example["caption"], comfyui() / "comfy/sd1_tokenizer") == example["ids"]


def test_only_the_empty_caption_needs_no_vocabulary(tmp_path):
    assert tokenize("", None) == [49406, 49407] + [0] * 75
    for vocabulary in (None, tmp_path):
        with pytest.raises(WeightsmithError, match=r"vocab\.json"):
            tokenize("a cat", vocabulary)
