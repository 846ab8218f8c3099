import pytest
import torch
from torch.profiler import profile

from weightsmith.kernels.nn import attention as module
from weightsmith.kernels.nn.attention import attention

BIASES = {
    "none": torch.zeros(50),
    "box": (torch.arange(50) % 3 > 0) * -10_000.0,
    "soft": torch.linspace(0, 1, 50) ** 4 * -10_000.0,
    "all low": torch.full((50,), -10_000.0),
}


def exact(query, key, value, bias):
    scores = query.double() @ key.double().mT / query.shape[-1] ** 0.5 + bias.double()
    return (scores.softmax(-1) @ value.double()).to(query.dtype)


@pytest.mark.parametrize("bias", BIASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 3e-2)])
def test_equals_the_formula(bias, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(module, "QUERY_CHUNK", 16)
    torch.manual_seed(0)
    inputs = *torch.randn(3, 1, 2, 50, 8).to(dtype), BIASES[bias]
    torch.testing.assert_close(attention(*inputs), exact(*inputs), atol=tolerance, rtol=0)


def test_a_score_that_outweighs_its_bias_still_counts():
    query = torch.tensor([200.0]).view(1, 1, 1, 1)
    key, value = torch.tensor([[0.0, 100.0], [1.0, 2.0]]).view(2, 1, 1, 2, 1)
    assert attention(query, key, value, torch.tensor([0.0, -10_000.0])).item() == 2


def test_holds_no_matrix_of_scores():
    tokens = torch.randn(1, 1, 4096, 8)
    with profile(profile_memory=True) as run:
        attention(tokens, tokens, tokens, torch.rand(4096))
    assert 0 < max(event.cpu_memory_usage for event in run.events()) < 4096**2 * 4 / 2


def test_each_of_a_batch_has_its_own_bias_over_shared_keys():
    torch.manual_seed(0)
    query, (key, value) = torch.randn(4, 2, 9, 8), torch.randn(2, 1, 2, 50, 8)
    biases = torch.stack(list(BIASES.values()))
    expected = exact(query, key, value, biases[:, None, None])
    torch.testing.assert_close(attention(query, key, value, biases), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("bias", BIASES)
@pytest.mark.parametrize("back_end", module.ATTEND.back_ends, ids=lambda each: each.name)
def test_each_back_end_equals_the_formula(back_end, bias):
    torch.manual_seed(0)
    inputs = *torch.randn(3, 1, 2, 50, 8), BIASES[bias]
    torch.testing.assert_close(back_end.function(*inputs), exact(*inputs), atol=1e-3, rtol=0)
