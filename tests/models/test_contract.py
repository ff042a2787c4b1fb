"""What decoding and training rely on, for every model."""

import functools

import pytest
import torch

from seqgym.data.tagging import TagTokenizer
from seqgym.data.tokenizers import WordTokenizer
from seqgym.models.layers import length_mask
from seqgym.models.registry import MODELS, Architecture, parse_model
from tests.support import SMALL, tokenizers_for
from tests.tiny_models import FAMILIES, PUBLISHED, RELATIVES

pytestmark = pytest.mark.usefixtures("with_onednn")

SOURCE, TARGET = WordTokenizer(list("abcde")), WordTokenizer(list("xyz"))
PRETRAINED = [*FAMILIES, *RELATIVES, "t5:lora=2", "gpt2:lora=2", *PUBLISHED]
OURS = [
    *(f"{name} for tags" for name in MODELS if name != "table"),  # That is among the games'.
    *(name for name in MODELS if name not in ("crf", "markov", "table")),
    "rotary",
]
KEYS = {"transformer": SMALL, "lstm": {"encoder_layers": 2}, "conv": {"kernel": 4, "width": 15}}
KEYS["rotary"] = SMALL | {"name": "transformer", "positions": "rotary"}


@pytest.fixture(params=[*OURS, *PRETRAINED])
def model(request, pretrained):
    torch.manual_seed(0)
    if request.param in OURS:
        name, _, for_tags = request.param.partition(" ")
        size = {} if name == "markov" else {"width": 16}
        architecture = Architecture.from_table({"name": name, **size} | KEYS.get(name, {}))
        model = architecture.make(SOURCE, TagTokenizer(list("xyz")) if for_tags else TARGET).eval()
        if name == "crf":
            torch.nn.init.normal_(model.transitions)
        return model
    name, colon, keys = request.param.partition(":")
    model = loaded(pretrained(name), colon + keys)
    model.zero_grad()
    torch.manual_seed(0)
    return model


@functools.cache
def loaded(spec, keys):
    """No test changes its weights."""
    return Architecture.from_table(parse_model(spec + keys)).make(*tokenizers_for(spec))


def assert_close(actual, expected):
    """To float32's rounding, which grows with the values: distilgpt2's logits are near -100."""
    tolerance = 1e-5 * max(1, expected.abs().max().item())
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def random_batch(longest=6):
    """Any id may stand anywhere, padding and end-of-sequence included: only lengths count."""
    source, source_lengths = torch.randint(len(SOURCE), (3, longest)), torch.tensor([longest, 2, 0])
    tokens, lengths = torch.randint(len(TARGET), (3, 2, longest)), torch.randint(1, longest, (3, 2))
    lengths[0, 1] = longest
    return source, source_lengths, tokens, length_mask(lengths, longest)


# Past 128 tokens our attention takes another kernel, and T5's positions share their last bucket.
LONGEST = dict.fromkeys(["transformer", "transformer for tags", "rotary", "t5", "gpt2"], 150)


@pytest.mark.parametrize("is_long", [False, True])
@torch.no_grad()
def test_stepping_equals_the_parallel_pass(request, model, is_long):
    longest = LONGEST.get(request.node.callspec.params["model"], 20) if is_long else 6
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
    assert parallel.shape == (mask.sum(), len(getattr(model, "target", TARGET)))
    assert_close(model.logits(stepped), parallel)


def test_a_sentence_scores_the_same_alone_and_in_a_padded_batch(model):
    source, source_lengths, tokens, mask = random_batch()
    together = model.states(model.encode(source, source_lengths), tokens, mask)
    alone = []
    for row, length in enumerate(source_lengths):
        encoded = model.encode(source[row, None, :length], length[None])
        for sample, real in zip(tokens[row], mask[row], strict=True):
            alone.append(model.states(encoded, sample[real][None, None], real[real][None, None]))
    assert_close(torch.cat(alone), together)


@torch.no_grad()
def test_a_sample_of_length_0_is_skipped(model):
    source, source_lengths, tokens, mask = random_batch()
    encoded = model.encode(source, source_lengths)
    kept = torch.tensor([[True, True], [False, True], [False, False]])[..., None].expand_as(mask)
    expected = model.states(encoded, tokens, mask)[kept[mask]]
    assert_close(model.states(encoded, tokens, mask & kept), expected)


def test_rows_may_be_dropped_repeated_and_reordered(model):
    source, source_lengths, tokens, _ = random_batch()
    _, cache = model.start(model.encode(source, source_lengths))
    _, cache = model.step(cache, tokens[:, 0, 0])
    rows = torch.tensor([2, 0, 2])
    selected, _ = model.step(model.select(cache, rows), tokens[rows, 0, 1])
    assert_close(selected, model.step(cache, tokens[:, 0, 1])[0][rows])


def test_the_order_of_the_source_matters(model):
    hidden, _ = model.start(model.encode(torch.tensor([[4, 5], [5, 4]]), torch.tensor([2, 2])))
    assert (hidden[0] - hidden[1]).abs().max() > 1e-3


def test_a_cache_is_not_changed_by_stepping_from_it(model):
    source, source_lengths, tokens, _ = random_batch()
    _, cache = model.start(model.encode(source, source_lengths))
    first, _ = model.step(cache, tokens[:, 0, 0])
    assert_close(model.step(cache, tokens[:, 0, 0])[0], first)


def test_the_gradient_reaches_every_weight_that_is_trained(model):
    source, source_lengths, tokens, mask = random_batch()
    model.logits(model.states(model.encode(source, source_lengths), tokens, mask)).sum().backward()
    weights = model.named_parameters()
    assert [name for name, weight in weights if weight.requires_grad and weight.grad is None] == []


@pytest.mark.parametrize(
    "model", ["transformer", "transformer for tags", "rotary", "lstm"], indirect=True
)
@torch.no_grad()
def test_joined_caches_go_on_from_their_own_positions(model):
    source, source_lengths, tokens, _ = random_batch()
    _, early = model.start(model.encode(source, source_lengths))
    _, late = model.step(early, tokens[:, 0, 0])
    apart = [model.step(cache, tokens[:, 0, 1])[0] for cache in (early, late)]
    together, _ = model.step(model.join([early, late]), tokens[:, 0, 1].repeat(2))
    assert_close(together, torch.cat(apart))
