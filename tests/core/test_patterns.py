import random
import re
from fnmatch import fnmatchcase

import pytest

from weightsmith.core import patterns
from weightsmith.core.errors import WeightsmithError
from weightsmith.core.patterns import match_all

ORACLES = {
    "start": re.match,
    "whole": re.fullmatch,
    "end": lambda pattern, name: re.match(rf"(.*\.)?({pattern})$", name),  # PEFT's
    "glob": lambda pattern, name: fnmatchcase(name, pattern),
}
PIECES = ("a", "b", "ab", "1", "_", ".", r"\.", ".*", "a?", "b*", "a+", r"\d", r"\w+", "(a|1)", "$")


@pytest.mark.parametrize("form", ORACLES)
def test_matches_are_pythons_own(form):
    rng = random.Random(0)
    names = ["".join(rng.choices("ab1_.", k=rng.randint(1, 7))) for _ in range(400)]
    texts = {"".join(rng.choices(PIECES, k=rng.randint(2, 5))): None for _ in range(400)}
    hits = {text: [name for name in names if ORACLES[form](text, name)] for text in texts}
    found = match_all(texts, names, form)
    assert found.first == {name: text for text in reversed(hits) for name in hits[text]}
    assert found.unused == [text for text in texts if not hits[text]]


@pytest.mark.parametrize(
    ("texts", "names"),
    [
        (["(.*)*z"], ["model.layers.0.self_attn.q_proj.weight"]),
        ([f"(.*)*z{n}" for n in range(50)], [f"layers.{n}.q_pr" for n in range(500)]),
        (["(?i)" + "[\0-\uffff]" * 50_000], ["a"]),
    ],
    ids=["one slow match", "many short matches", "slow to compile"],
)
def test_the_limit_is_on_the_total(monkeypatch, texts, names):
    monkeypatch.setattr(patterns, "MOST_SECONDS", 0.3)
    with pytest.raises(WeightsmithError, match="takes too long"):
        match_all(texts, names)


@pytest.mark.parametrize("text", ["(", "a{" + "9" * 400 + "}", "a{" + "9" * 5000 + "}", "(" * 5000])
def test_an_invalid_pattern_is_named(text):
    with pytest.raises(WeightsmithError, match="is not a regular expression"):
        match_all(["a", text], ["a"])


def test_thousands_of_patterns_that_each_name_a_layer_are_within_the_limit():
    ends = [f"layers.{n // 100}.experts.{n % 100}.up_proj" for n in range(5000)]
    expected = {f"model.{end}": end for end in ends}
    assert match_all(ends, expected, "end") == (expected, [])
