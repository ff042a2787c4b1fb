import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from seqgym.models.layers import Dropout, attend, length_mask


@pytest.mark.parametrize("causal", [False, True])
def test_short_attention_equals_torchs(causal):
    torch.manual_seed(0)
    inputs = torch.randn(3, 2, 5, 8)
    mask = None if causal else length_mask(torch.tensor([5, 2]), 5)[:, None, None]
    by_head = inputs.view(3, 2, 5, 2, 4).transpose(2, 3)
    expected = scaled_dot_product_attention(*by_head, mask, is_causal=causal)
    torch.testing.assert_close(
        attend(*inputs, 2, mask, causal), expected.transpose(1, 2).flatten(2)
    )


def test_dropout_drops_its_share_of_each_of_the_four_draws_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.3), torch.ones(50_000, 4)
    dropped = dropout(ones) == 0
    assert dropped.float().mean(dim=0).tolist() == pytest.approx([0.3] * 4, abs=0.01)  # 5 sigma
    assert dropped.all(dim=1).float().mean() == pytest.approx(0.3**4, abs=0.002)
    assert dropout(ones).mean() == pytest.approx(1, abs=0.008)
    assert dropout(torch.ones(7)).shape == (7,)
    assert dropout.eval()(ones) is ones
