import base64
import json
import random

import gguf
import pytest
import torch

from weightsmith import open_checkpoint
from weightsmith.convert.dequantize import dequantize
from weightsmith.core.errors import CheckpointError
from weightsmith.formats.llama_cpp import sentencepiece_model, tekken_model
from weightsmith.tests.nodes import synthetic

sentencepiece = pytest.importorskip("sentencepiece")

WORDS = ["a", "lemur", "on", "the", "branch", "fine", "café", "naïve", "狐猴", "лемур", "2048"]
ODD = [" ", "   ", "\t", "\n", "\u3000", "\u200b", "\x00", "ﬁ", "①", "e\u0301", "🐒", "한", "▁"]
ODD += ["</s>", "<unk>", "<0x41>", "[PAD999]", "<extra_id_0>", "\uff21", "x²"]
CORPUS = " ".join(random.Random(0).choices(WORDS, k=300))
TEXTS = ["", *("".join(random.Random(n).choices(WORDS + ODD, k=n % 20)) for n in range(500))]
T5_IDS = {"pad_id": 0, "eos_id": 1, "bos_id": -1, "unk_id": 2}
WEIGHTS = {"token_embd.weight": torch.ones(2, 32)}


@pytest.fixture
def as_gguf(tmp_path):
    def write(keys):
        path = tmp_path / "model.gguf"
        synthetic.write_gguf(path, "t5encoder", WEIGHTS, "embd", tokenizer=keys)
        return open_checkpoint(path)

    return write


@pytest.fixture(scope="module")
def model():
    return synthetic.unigram_vocabulary(CORPUS, byte_fallback=True, **T5_IDS)


def assert_same_tokenizer(rebuilt, original):
    ours, theirs = (
        sentencepiece.SentencePieceProcessor(model_proto=proto, add_eos=True)
        for proto in (rebuilt, original)
    )
    ids = theirs.encode(TEXTS, num_threads=1)
    assert ours.encode(TEXTS, num_threads=1) == ids
    assert ours.decode(ids[1:], num_threads=1) == theirs.decode(ids[1:], num_threads=1)
    for name in ("vocab_size", "unk_id", "bos_id", "eos_id", "pad_id"):
        assert getattr(ours, name)() == getattr(theirs, name)()


@pytest.mark.parametrize("byte_fallback", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        T5_IDS,
        {"add_dummy_prefix": False},
        {"remove_extra_whitespaces": False},
        {"normalization_rule_name": "identity"},
        {"normalization_rule_name": "nmt_nfkc_cf"},
        {"user_defined_symbols": ["<extra_id_0>", "x²", "mur"]},
        {"eos_piece": "[END]", "bos_piece": "[GO]", "unk_piece": "[?]"},
    ],
    ids=",".join,
)
def test_sentencepiece_gives_the_ids_of_the_original(as_gguf, options, byte_fallback):
    model = synthetic.unigram_vocabulary(CORPUS, byte_fallback=byte_fallback, **options)
    checkpoint = as_gguf(synthetic.tokenizer_keys(model, rows=2000))
    assert_same_tokenizer(sentencepiece_model(checkpoint), model)


def test_a_dequantized_checkpoint_still_has_it(as_gguf, model):
    checkpoint = dequantize(as_gguf(synthetic.tokenizer_keys(model)))[0]
    assert_same_tokenizer(sentencepiece_model(checkpoint), model)


def test_special_ids_may_be_missing_or_name_no_piece(as_gguf, model):
    keys = {k: v for k, v in synthetic.tokenizer_keys(model).items() if not k.endswith("_id")}
    keys |= {"bos_token_id": -1, "padding_token_id": 10**6}
    assert_same_tokenizer(sentencepiece_model(as_gguf(keys)), model)


def test_special_tokens_that_were_also_added_tokens(as_gguf, model):
    keys = synthetic.tokenizer_keys(model)
    keys["token_type"][:3] = [int(gguf.TokenType.USER_DEFINED)] * 3
    keys["scores"][:3] = [-1000.0] * 3
    assert_same_tokenizer(sentencepiece_model(as_gguf(keys)), model)


@pytest.mark.parametrize("keys", [{}, {"model": "t5"}, {"model": "gpt2", "tokens": ["a"]}])
def test_a_gguf_without_a_unigram_vocabulary_has_none(as_gguf, keys):
    assert sentencepiece_model(as_gguf(keys)) is None


def test_another_format_has_none(tmp_path):
    torch.save(WEIGHTS, path := tmp_path / "model.pt")
    assert sentencepiece_model(open_checkpoint(path)) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [0.0]}, "2 tokens, 1 score and 2 token types"),
        ({"tokens": [1, 2]}, "tokens is not an array of str"),
        ({"precompiled_charsmap": "abc"}, "charsmap is not an array of int"),
        ({"tokens": ["a", "a"]}, "token 1, 'a', is empty or listed twice"),
        ({"tokens": ["a", ""]}, "token 1, '', is empty"),
        ({"token_type": [2, -1]}, "the type -1"),
        ({"scores": [0.0, float("nan")]}, "the score nan"),
        ({"token_type": [1, 1]}, "0 unknown tokens"),
        ({"token_type": [2, 6]}, "byte tokens are not"),
    ],
)
def test_a_damaged_vocabulary_is_refused(as_gguf, change, message):
    keys = {"model": "t5", "tokens": ["<unk>", "a"], "scores": [0.0, -1.0], "token_type": [2, 1]}
    with pytest.raises(CheckpointError, match=f"model.gguf.*{message}"):
        sentencepiece_model(as_gguf(keys | change))


@pytest.mark.parametrize("is_listed", [False, True])
def test_gemmas_bpe_vocabulary(as_gguf, is_listed):
    symbols = ["<start_of_turn>", "<end_of_turn>", "▁▁"]
    original = synthetic.vocabulary(
        CORPUS,
        "bpe",
        vocab_size=340,
        byte_fallback=True,
        user_defined_symbols=symbols,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
    )
    keys = synthetic.tokenizer_keys(original, rows=350) | {"model": "llama"}
    if is_listed:  # what the converter makes of added_tokens_decoder
        keys["scores"][:7], keys["token_type"][:7] = [-1000.0] * 7, [3] * 6 + [4]
        keys["tokens"][6] = "  "
    rebuilt = sentencepiece_model(as_gguf(keys))
    assert_same_tokenizer(rebuilt, original)
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=rebuilt)
    assert tokenizer.encode("<start_of_turn>  <end_of_turn>") == [4, 6, 5]


def test_mistrals_tekken_vocabulary(as_gguf):
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    special, alphabet = ["<unk>", "<s>", "</s>", "[INST]"], bytes_to_unicode()
    ranked = [*(bytes([byte]) for byte in range(256)), b" a", "é".encode(), b"\n\n"]
    tokens = special + ["".join(alphabet[byte] for byte in token) for token in ranked]
    keys = {"model": "gpt2", "pre": "tekken", "tokens": tokens}
    keys["token_type"] = [3, 3, 3, 4] + [1] * len(ranked)
    tekken = json.loads(tekken_model(as_gguf(keys)))
    assert [base64.b64decode(entry["token_bytes"]) for entry in tekken["vocab"]] == ranked
    assert [entry["token_str"] for entry in tekken["special_tokens"]] == special
    assert tekken["config"]["default_vocab_size"] == len(tokens)
    assert tekken_model(as_gguf(keys | {"pre": "qwen2"})) is None
    with pytest.raises(CheckpointError, match="does not stand for bytes"):
        tekken_model(as_gguf(keys | {"tokens": [*tokens[:-1], "猴"]}))
