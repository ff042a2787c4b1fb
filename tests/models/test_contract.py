"""What decoding and training rely on, for every model."""

import pytest
import torch

from seqgym.data.tokenizers import WordTokenizer
from seqgym.models.layers import length_mask
from seqgym.models.registry import MODELS, Architecture
from tests.support import SMALL

SOURCE, TARGET = WordTokenizer(list("abcde")), WordTokenizer(list("xyz"))


@pytest.fixture(params=MODELS)
def model(request):
    torch.manual_seed(0)
    return Architecture.from_table(SMALL | {"name": request.param}).make(SOURCE, TARGET).eval()


def random_batch(longest=6):
    """Any id may stand anywhere, padding and end-of-sequence included: only lengths count."""
    source, source_lengths = torch.randint(len(SOURCE), (3, longest)), torch.tensor([longest, 2, 0])
    tokens, lengths = torch.randint(len(TARGET), (3, 2, longest)), torch.randint(1, longest, (3, 2))
    lengths[0, 1] = longest
    return source, source_lengths, tokens, length_mask(lengths, longest)


@pytest.mark.parametrize("longest", [6, 150])
def test_stepping_equals_the_parallel_pass(model, longest):
    source, source_lengths, tokens, mask = random_batch(longest)
    encoded = model.encode(source, source_lengths)
    hidden, cache = model.start(encoded)
    rows = torch.tensor([0, 0, 1, 1, 2, 2])
    steps, cache = [hidden[rows]], model.select(cache, rows)
    for column in tokens.flatten(0, 1).T[:-1]:
        hidden, cache = model.step(cache, column)
        steps.append(hidden)
    stepped = torch.stack(steps, dim=1)[mask.flatten(0, 1)]
    parallel = model.logits(model.states(encoded, tokens, mask))
    assert parallel.shape == (mask.sum(), len(TARGET))
    torch.testing.assert_close(model.logits(stepped), parallel, atol=1e-5, rtol=0)


def test_a_sentence_scores_the_same_alone_and_in_a_padded_batch(model):
    source, source_lengths, tokens, mask = random_batch()
    together = model.states(model.encode(source, source_lengths), tokens, mask)
    alone = []
    for row, length in enumerate(source_lengths):
        encoded = model.encode(source[row, None, :length], length[None])
        for sample, real in zip(tokens[row], mask[row], strict=True):
            alone.append(model.states(encoded, sample[real][None, None], real[real][None, None]))
    torch.testing.assert_close(torch.cat(alone), together, atol=1e-5, rtol=0)


def test_rows_may_be_dropped_repeated_and_reordered(model):
    source, source_lengths, tokens, _ = random_batch()
    _, cache = model.start(model.encode(source, source_lengths))
    _, cache = model.step(cache, tokens[:, 0, 0])
    rows = torch.tensor([2, 0, 2])
    selected, _ = model.step(model.select(cache, rows), tokens[rows, 0, 1])
    torch.testing.assert_close(selected, model.step(cache, tokens[:, 0, 1])[0][rows])


def test_the_order_of_the_source_matters(model):
    hidden, _ = model.start(model.encode(torch.tensor([[4, 5], [5, 4]]), torch.tensor([2, 2])))
    assert (hidden[0] - hidden[1]).abs().max() > 1e-3
