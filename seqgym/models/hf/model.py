"""Hugging Face encoder-decoders and causal models behind the `Model` interface.

Both kinds read a source once and stop just before the first output token. Stepping and scoring go
on from that cache, so the samples of a source share its encoding, or its prompt.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from seqgym import huggingface
from seqgym.core.errors import UsageError, is_out_of_memory
from seqgym.data.pretrained import PretrainedTokenizer
from seqgym.models.base import Model
from seqgym.models.hf import masks
from seqgym.models.hf.cache import Preallocated, cache_keyword, can_fork, fork, sees_everything
from seqgym.models.hf.packing import linear_layers, packed
from seqgym.models.layers import length_mask, with_end_mark
from seqgym.models.padding import keeping_padding, keeps_padding, padded_to, rows_of
from seqgym.models.precision import autocast, bfloat16
from seqgym.models.prefix_tree import PrefixTree

# For so few rows, a CPU multiplies by a large matrix up to twice as fast with it on the left.
_FEW_ROWS = 16
_WIDE = 256  # From this width on, padding that the linear layers skip costs little.


class Cache(NamedTuple):
    past: Any
    """The library's keys and values, or `Preallocated` ones."""
    mask: Tensor  # [rows, time]: over the source, or in a causal model over all that was read
    memory: Tensor | None  # [rows, source time, width]: the encoder's output


Read = tuple[Tensor, Cache]
"""The hidden states of the empty prefixes, and their cache."""


class PretrainedModel(Model[Read, Cache]):
    """A hidden state is the input of the model's output layer.

    The state dictionary holds each trainable weight once, and nothing else.
    """

    def __init__(self, network: Any, target: PretrainedTokenizer, name: str) -> None:
        super().__init__()
        self.network, self.target, self._name = network, target, name
        self.width = network.get_output_embeddings().weight.shape[1]
        self._most_positions = getattr(network.config, "max_position_embeddings", None)
        self._cache_keyword = cache_keyword(self._bare)
        self.opening = _opening(network, target) if network.config.is_encoder_decoder else None
        """What an encoder-decoder's decoder is given before the first output token."""
        self._uses_4d_masks = self._packs = False
        self.eval()
        self._probe()

        trained = {name for name, weight in self.named_parameters() if weight.requires_grad}
        self._unsaved = self.state_dict().keys() - trained
        self.register_state_dict_post_hook(_drop_unsaved)
        self.register_load_state_dict_pre_hook(_keep_unsaved)

    @property
    def _bare(self) -> Any:
        """The library's model, which peft changes in place and then wraps."""
        return getattr(self.network, "get_base_model", lambda: self.network)()

    @property
    def _output_layer(self) -> Any:
        return self._bare.get_output_embeddings()

    def require_room(self, source_length: int, output_length: int) -> None:
        limit, needed = self._most_positions, source_length + output_length
        if self.opening:
            needed = max(source_length, len(self.opening) + output_length)
        if limit and needed > limit:
            raise UsageError(
                f"{self._name} has {limit} positions: too few for a source of {source_length} "
                f"tokens, its prompt included, and a max_length of {output_length}. "
                "Shorten the sources, or lower max_length."
            )
        switch = huggingface.rope_switch(self.network.config)
        # The last token of an output is never read.
        if switch and needed - 1 > switch and self.target.encoding.version > 1:
            raise UsageError(
                f"Past {switch} positions, the LongRoPE of {self._name} changes for a whole batch, "
                f"so one output would depend on the others. A source of {source_length} tokens and "
                f"a max_length of {output_length} pass that. Shorten the sources, or lower "
                "max_length."
            )

    def encode(self, source: Tensor, lengths: Tensor) -> Read:
        # An empty source is read as end-of-sequence, since attention needs something to attend to.
        source, _ = with_end_mark(source, lengths, self.target.eos_id)
        lengths = lengths.clamp(min=1)
        source = source[:, : max(1, source.shape[1] - 1) if keeps_padding() else int(lengths.max())]
        mask = length_mask(lengths, source.shape[1])
        if self.opening:
            seen = masks.full(mask, mask.shape[1]) if keeps_padding() else mask
            with autocast(source.device), self._packed(_real_cells(mask)):
                memory = self._bare.get_encoder()(input_ids=source, attention_mask=seen)[0]
            first = torch.stack([torch.full_like(lengths, each) for each in self.opening], dim=1)
            hidden, cache = self._extend(Cache(None, mask, memory), first)
        else:  # Padding goes to the left, so that every row goes on from the last column.
            mask = mask.flip(1)
            prompts = source.gather(1, _positions(mask))
            with self._packed(_real_cells(mask)):
                hidden, cache = self._extend(Cache(None, mask[:, :0], None), prompts, mask)
        return hidden[:, -1], cache

    def start(self, encoded: Read) -> Read:
        return encoded

    def step(self, cache: Cache, tokens: Tensor) -> tuple[Tensor, Cache]:
        if isinstance(cache.past, Preallocated):
            return self._step_in_place(cache, tokens[:, None]), cache
        hidden, cache = self._extend(cache._replace(past=fork(cache.past)), tokens[:, None])
        return hidden[:, 0], cache

    def _preallocated(self, cache: Cache, steps: int) -> Cache:
        mask = cache.mask if self.opening else padded_to(cache.mask, 1, cache.mask.shape[1] + steps)
        return Cache(Preallocated.of(cache.past, steps), mask, cache.memory)

    def _step_in_place(self, cache: Cache, tokens: Tensor) -> Tensor:
        past, capacity = cache.past, cache.past.own[0][0].shape[2]
        if self.opening:
            is_read = length_mask(past.written + 1, capacity).expand(len(tokens), -1)
        else:
            is_read = cache.mask.index_fill_(1, past.written, True)
        hidden, _ = self._read(cache._replace(past=past.for_one_step()), tokens, is_read)
        past.written.add_(1)
        return hidden[:, 0]

    def select(self, cache: Cache, rows: Tensor) -> Cache:
        memory = None if cache.memory is None else cache.memory.index_select(0, rows)
        return Cache(fork(cache.past, rows), cache.mask.index_select(0, rows), memory)

    def states(self, encoded: Read, tokens: Tensor, mask: Tensor) -> Tensor:
        return rows_of(self._states(encoded, tokens, mask), mask.flatten(0, 1))

    def tree_states(self, encoded: Read, tokens: Tensor, mask: Tensor, tree: PrefixTree) -> Tensor:
        mask, nodes = mask & tree.is_distinct[..., None], tree.nodes.flatten(0, 1)
        return self._states(encoded, tokens, mask, nodes)[tree.is_own.flatten(0, 1)]

    def _states(
        self, encoded: Read, tokens: Tensor, mask: Tensor, nodes: Tensor | None = None
    ) -> Tensor:
        """`[sources * samples, time, width]`. `nodes` are the tree's, with those rows."""
        first, cache = encoded
        samples, tokens, mask = mask.shape[1], tokens.flatten(0, 1), mask.flatten(0, 1)
        hidden = first.new_zeros(*mask.shape, self.width)
        hidden[:, 0] = first.repeat_interleave(samples, dim=0)
        is_cheap = nodes is not None and self._packs and self.width >= _WIDE
        for rows, length in _length_buckets(mask[:, 1:], 0.4 if is_cheap else 0.75):
            with self._packed(None if nodes is None else nodes[rows, 1 : length + 1]):
                later, _ = self._extend(self.select(cache, rows // samples), tokens[rows, :length])
            hidden[rows, 1 : length + 1] = later
        return hidden

    def _packed(self, labels: Tensor | None) -> AbstractContextManager:
        if labels is None or keeps_padding() or not (self._packs and labels.is_cpu):
            return nullcontext()
        return packed(linear_layers(self._bare), labels, self.width)

    def logits(self, hidden: Tensor) -> Tensor:
        """The model's own, less those of rows that only pad its vocabulary."""
        return (
            self._linear_logits(hidden) if self._has_linear_head else self._forward_logits(hidden)
        )

    def _extend(self, cache: Cache, tokens: Tensor, mask: Tensor | None = None) -> Read:
        """Read `tokens [rows, time]` into `cache.past`, and return the hidden state after each."""
        if cache.memory is None:
            mask = torch.ones_like(tokens, dtype=torch.bool) if mask is None else mask
            cache = cache._replace(mask=torch.cat([cache.mask, mask], dim=1))
        is_step = self._uses_4d_masks and cache.past is not None and tokens.shape[1] == 1
        is_read = self._is_read(cache, tokens) if is_step or keeps_padding() else None
        return self._read(cache, tokens, is_read)

    def _is_read(self, cache: Cache, tokens: Tensor) -> Tensor:
        """`[rows, time]`: the decoder's real positions, with those of `tokens`."""
        if cache.memory is None:
            return cache.mask
        before = 0 if cache.past is None else cache.past.get_seq_length()
        return cache.mask.new_ones(len(tokens), before + tokens.shape[1])

    def _read(self, cache: Cache, tokens: Tensor, is_read: Tensor | None) -> Read:
        seen = []

        def skip_head(hidden: Tensor) -> Tensor:
            seen.append(hidden)
            return hidden[:, :0]

        with autocast(tokens.device):
            output = self._forward(cache, tokens, is_read, skip_head)
        hidden = seen[0].to(self._output_layer.weight.dtype)
        return hidden, cache._replace(past=getattr(output, self._cache_keyword, None))

    def _forward(
        self, cache: Cache, tokens: Tensor, is_read: Tensor | None, to_head: Callable
    ) -> Any:
        """The model's own pass, with `to_head` put in before its output layer.

        With `is_read` it is given 4D masks.
        """
        inputs = {self._cache_keyword: cache.past, "attention_mask": cache.mask, "use_cache": True}
        if cache.memory is None:
            positions = _positions(cache.mask)[:, -tokens.shape[1] :]
            inputs |= {"input_ids": tokens, "position_ids": positions}
        else:
            inputs |= {"decoder_input_ids": tokens, "encoder_outputs": (cache.memory,)}
        if is_read is not None:
            inputs["attention_mask"] = own = masks.causal(is_read, tokens.shape[1])
            if cache.memory is not None:
                of_source = masks.full(cache.mask, tokens.shape[1])
                inputs |= {"attention_mask": of_source, "decoder_attention_mask": own}
        with self._output_layer.register_forward_pre_hook(lambda _, inputs: to_head(*inputs)):
            return self._bare(**inputs)

    def _linear_logits(self, hidden: Tensor) -> Tensor:
        weight, bias = self._head()
        if hidden.is_cpu and hidden.dim() == 2 and len(hidden) <= _FEW_ROWS:
            logits = (weight @ hidden.T).T.contiguous()
            return logits if bias is None else logits + bias
        return nn.functional.linear(hidden, weight, bias)

    def _linear_head(self) -> tuple[Tensor, Tensor | None] | None:
        return self._head() if self._has_linear_head else None

    def _head(self) -> tuple[Tensor, Tensor | None]:
        head, size = self._output_layer, len(self.target)
        bias = getattr(self._bare, "final_logits_bias", head.bias)
        weight = head.weight if len(head.weight) == size else head.weight[:size]
        return weight, None if bias is None else bias.flatten()[:size]

    def _forward_logits(self, hidden: Tensor) -> Tensor:
        """Through a pass over one token, for a model that scales or caps its logits.

        Never with dropout, so that a chunk which is computed again comes out the same.
        """
        if self.training:
            try:
                return self.eval()._forward_logits(hidden)
            finally:
                self.train()
        token = hidden.new_zeros((1, 1), dtype=torch.int64)
        mask = torch.ones_like(token, dtype=torch.bool)
        memory = self._bare.get_encoder()(input_ids=token)[0] if self.opening else None
        flat = hidden.reshape(1, -1, self.width)
        is_read = mask if self._uses_4d_masks else None
        logits = self._forward(Cache(None, mask, memory), token, is_read, lambda _: flat).logits
        return logits[0, :, : len(self.target)].reshape(*hidden.shape[:-1], -1).clone()

    @torch.no_grad()
    def _probe(self) -> None:
        """Refuse a model that cannot be driven this way, and find the fast paths that it allows."""
        weight = self._output_layer.weight
        if len(weight) < len(self.target):
            raise UsageError(
                f"The tokenizer does not match {self._name}: it has {len(self.target)} tokens and "
                f"the model {len(weight)}. Call resize_token_embeddings before saving the model."
            )
        token = weight.new_zeros((1, 1), dtype=torch.int64)
        if not can_fork(self.encode(token, token[0] + 1)[1].past):
            raise UsageError(
                f"{self._name} is not a decoder with a plain cache of keys and values. "
                "Use a model such as T5, BART, Marian, GPT-2 or Llama."
            )
        self._has_linear_head = self._is_head_linear()
        # A few models number positions in a way of their own, which would go unnoticed.
        if not self._agrees_when_padded():
            raise UsageError(
                f"{self._name} gives other logits in a padded batch with a cache than it does "
                "alone. Use a model such as T5, BART, Marian, GPT-2 or Llama."
            )
        is_fused = self._bare.config._attn_implementation == "sdpa"
        if is_fused and sees_everything(self.encode(token, token[0] + 1)[1].past):
            self._uses_4d_masks = True
            try:
                self._uses_4d_masks = self._agrees_when_padded()
            except (IndexError, RuntimeError, TypeError, ValueError):  # As with ALiBi.
                self._uses_4d_masks = False
        self._packs = self._agrees_when_packed()

    def _agrees_when_packed(self) -> bool:
        """Packing is wrong for a model that puts time before rows, which a square batch shows."""
        source = self._repeated_token(5, 5)
        lengths = source.new_tensor([1, 5, 2, 1, 1])
        plain = self.encode(source, lengths)[0]
        self._packs = True
        gap = (self.encode(source, lengths)[0] - plain).abs().max()
        return bool(gap <= 1e-3 * plain.abs().max())

    @cached_property
    def _has_fixed_shapes(self) -> bool:  # type: ignore[override]
        """A model may count the positions that its cache has capacity for, and not those filled."""
        was_training = self.training
        try:
            with torch.no_grad(), bfloat16(False), keeping_padding():
                return self._uses_4d_masks and self.eval()._agrees_when_padded()
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            return False
        finally:
            self.train(was_training)

    def _agrees_when_padded(self) -> bool:
        ids = self._repeated_token(2, 5)
        _, cache = self.encode(ids, ids.new_tensor([5, 2]))
        cache = self._preallocated(cache, 3) if keeps_padding() else cache
        ours = self.logits(self.step(cache, ids[:, 0])[0])[1]
        inputs = {"input_ids": ids[:1, :3]}
        if self.opening:
            written = ids.new_tensor([[*self.opening, ids[0, 0]]])
            inputs = {"input_ids": ids[:1, :2], "decoder_input_ids": written}
        theirs = self._bare(**inputs).logits[0, -1, : len(ours)]
        return bool((ours - theirs).abs().max() <= 1e-3 * theirs.abs().max())

    def _repeated_token(self, *shape: int) -> Tensor:
        token = self.target.encode(self.target.sample)[-1]
        return torch.full(shape, token, device=self._output_layer.weight.device)

    def _is_head_linear(self) -> bool:
        """Whether the logits are one linear layer's, even where they are large."""
        weight = self._output_layer.weight
        large = 100 * weight[:4] / weight[:4].square().sum(dim=1, keepdim=True).clamp(min=1e-9)
        return torch.allclose(self._linear_logits(large), self._forward_logits(large), 1e-4, 1e-3)


def _opening(network: Any, target: PretrainedTokenizer) -> list[int]:
    """T5 and Marian start with their pad id, and BART with end-of-sequence and then its start."""
    generation = network.generation_config
    given = (generation.decoder_start_token_id, generation.bos_token_id, target.pad_id)
    start = next(id_ for id_ in given if id_ is not None)
    if (language := target.languages.target_id) is None:
        forced = generation.forced_bos_token_id
        return [start, *(target.opening if forced is None else [forced])]
    # mBART starts with the last of its labels: the language in one version, and else the end.
    if shift := getattr(network, "prepare_decoder_input_ids_from_labels", None):
        labels = target.inner(text_target=target.sample, return_tensors="pt")["input_ids"]
        start = int(shift(labels)[0, 0])
    return [start] if start == language else [start, language]


def _length_buckets(mask: Tensor, ratio: float) -> Iterator[tuple[Tensor, int]]:
    """The rows that are not empty, in buckets, each with its longest length.

    The library computes padding as it does tokens, and one sample that runs on is common.
    """
    if keeps_padding():
        rows, lengths = torch.arange(len(mask), device=mask.device), [mask.shape[1]] * len(mask)
    else:
        counts, rows = mask.sum(dim=1).sort(descending=True, stable=True)
        lengths = counts.tolist()
    waiting = [length for length in lengths if length > 0]
    while waiting:
        count = sum(length >= ratio * waiting[0] - 2 for length in waiting)
        yield rows[:count], waiting[0]
        rows, waiting = rows[count:], waiting[count:]


def _real_cells(mask: Tensor) -> Tensor:
    """A label of its own for each token, and one for all the padding."""
    return mask.flatten().cumsum(dim=0).view_as(mask) * mask


def _positions(mask: Tensor) -> Tensor:
    return (mask.cumsum(dim=1) - 1).clamp(min=0)


def _drop_unsaved(model: PretrainedModel, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    for name in model._unsaved:
        del state[prefix + name]


def _keep_unsaved(model: PretrainedModel, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    current = model.network.state_dict(prefix="network.")
    state.update({prefix + name: current[name] for name in model._unsaved})
