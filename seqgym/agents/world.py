"""The training split of the environment, as agents use it."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from rapidfuzz.distance import Postfix, Prefix

from seqgym.agents.credit import rewards_to_go
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.statistics import Pooled, mean_of_all
from seqgym.core.devices import to_device
from seqgym.core.distributed import ALONE, Ranks
from seqgym.core.errors import UsageError
from seqgym.data.ragged import Ragged
from seqgym.data.selection import Selection
from seqgym.decoding.policy import Outputs, Policy, Sources, gather_sources
from seqgym.decoding.sampling import Prefixes, greedy, sample
from seqgym.envs.episodes import compute_rewards
from seqgym.envs.mdp import MDP
from seqgym.envs.wrapped import WrappedEnv
from seqgym.models.base import Model
from seqgym.rewards.completions import Completions
from seqgym.rewards.function import arguments_of

BRANCH_ROWS = 1024  # Decoded together. There is a prefix for every token, so memory needs a bound.


class World:
    """The training split as an agent meets it: sources, rewards, and the labelled references."""

    open_model: Callable[[str], Model]
    """From a run folder or hf:NAME to a frozen model. Whoever sets up the training gives it."""

    def __init__(
        self,
        mdp: MDP,
        labelled: NDArray[np.int64],
        device: torch.device,
        ranks: Ranks = ALONE,
        wrapped: WrappedEnv | None = None,
    ) -> None:
        """`wrapped` is a user's environment, whose rewards replace the MDP's."""
        self.wrapped = wrapped
        self.mdp, self.labelled, self.device, self.ranks = mdp, labelled, device, ranks
        self.played = 0
        """Episodes rewarded so far, those that only serve a baseline included."""
        self._figures: dict[str, Pooled] = {}
        self.sources = mdp.task.sources(mdp.split)
        cap, ending = mdp.task.max_length, mdp.task.target_tokenizer.ending
        self._is_labelled = np.zeros(len(mdp.examples), bool)
        self._is_labelled[labelled] = mdp.task.corpus.has_references
        self._labels = mdp.task.targets(mdp.split)
        self._rows, self._counts = mdp.task.row_targets(mdp.split), mdp.task.row_counts(mdp.split)
        self._first_rows = self._counts.cumsum() - self._counts
        self.labelled_rows = labelled.repeat(self._counts[labelled])
        """The labelled examples, each as often as it has rows in the data."""
        if cut := np.count_nonzero(self._labels.lengths[labelled] > cap + len(ending)):
            warnings.warn(
                f"{cut} of {len(labelled)} labelled references have more tokens than max_length "
                f"({cap}), so they are imitated only that far. Rewards use them whole.",
                stacklevel=2,
            )

    def batch(self, indices: NDArray[np.int64]) -> Batch:
        return Batch(indices, gather_sources(self.sources, indices, self.device))

    def evenly_spaced(self, count: int) -> NDArray[np.int64]:
        """The indices of at most `count` examples, evenly spread over the split."""
        size = len(self.mdp.examples)
        return np.arange(min(count, size)) * size // min(count, size)

    def play(
        self,
        policy: Policy,
        batch: Batch,
        samples: int = 1,
        prefixes: Prefixes | None = None,
        is_greedy: bool = False,
        is_noisy: bool = True,
    ) -> Rollout:
        """Whole episodes of the policy, with their rewards."""
        if is_greedy:
            outputs = greedy(policy, batch.sources, prefixes)
        else:
            outputs = sample(policy, batch.sources, samples, prefixes)
        return self.compute_rewards(batch, outputs, is_noisy)

    def sampled(self, policy: Policy, batch: Batch) -> tuple[Any, torch.Tensor, torch.Tensor]:
        """What `Policy.score` takes, of one episode for each source. It needs no reward."""
        outputs = sample(policy, batch.sources)
        return batch.sources, outputs.tokens, outputs.mask

    def branch_returns(
        self,
        policy: Policy,
        rollout: Rollout,
        where: torch.Tensor,
        branches: int,
        gamma: float = 1.0,
        is_noisy: bool = True,
    ) -> torch.Tensor:
        """`[sources, samples, time, branches]`: the returns to go of new continuations of prefixes.

        They start before the tokens marked in `where`. Elsewhere the returns are 0.
        """
        found = rollout.rewards.new_zeros(*where.shape, branches)
        for cells in where.nonzero().split(max(1, BRANCH_ROWS // branches)):
            source, episode, time = cells.unbind(dim=1)
            batch = self.batch(rollout.batch.indices[source.cpu().numpy()])
            # The prefixes of an episode lie on one path of the tree, which the model steps once.
            distinct, owners = source.unique_consecutive(return_inverse=True)
            sources = self.batch(rollout.batch.indices[distinct.cpu().numpy()]).sources
            prefixes = Prefixes(rollout.tokens[source, episode], time)
            outputs = sample(policy, sources, branches, prefixes, owners)
            returns = rewards_to_go(self.compute_rewards(batch, outputs, is_noisy).rewards, gamma)
            found[source, episode, time] = returns.take_along_dim(time[:, None, None], 2)[..., 0]
        return found

    def compute_rewards(self, batch: Batch, outputs: Outputs, is_noisy: bool = True) -> Rollout:
        """`outputs` with the rewards that the environment gives them, in one transfer each way.

        They have a diagnostic's noise, unless they are for a measurement and not `is_noisy`.
        """
        sources, samples, time = outputs.tokens.shape
        self.played += sources * samples
        both = torch.cat([outputs.tokens, outputs.lengths[..., None]], dim=-1)
        rows = both.cpu().numpy().reshape(-1, time + 1)
        self.mdp.ledger.take()
        found = self.host_rewards(
            batch.indices.repeat(samples), rows[:, :-1], rows[:, -1], is_noisy
        )
        rewards = to_device(found, self.device, outputs.log_probs.dtype).view_as(outputs.tokens)
        figures = self.mdp.ledger.take()
        return Rollout(
            batch, outputs.tokens, outputs.mask, rewards, outputs.log_probs, figures=figures
        )

    def host_rewards(
        self, indices: NDArray, tokens: NDArray, lengths: NDArray, is_noisy: bool = True
    ) -> NDArray[np.float64]:
        """The rewards `[rows, time]` of whole episodes on the host. They do not count as played."""
        if not self.wrapped:
            rewards = compute_rewards(self.mdp, indices, tokens, lengths)
            if is_noisy and (noise := self.mdp.noise) is not None:
                rewards[:, : len(noise)] += (
                    noise * torch.randn(len(rewards), len(noise), device="cpu").numpy()
                )
            return rewards
        outputs = [row[:length].tolist() for row, length in zip(tokens, lengths, strict=True)]
        rewards = np.zeros(tokens.shape)
        seed = torch.initial_seed()  # That of the update. To draw one would change its samples.
        played = self.wrapped.rewards(indices.tolist(), outputs, self.mdp.split, seed, is_noisy)
        for row, own in enumerate(played):
            rewards[row, : len(own)] = own
        return rewards

    @property
    def may_reward_tokens(self) -> bool:
        """Whether any reward may come before an episode's last token."""
        terms = (getattr(part, "is_per_token", False) for part in self.mdp.metric.parts)
        is_stepwise = self.mdp.reward == "delta" or bool(self.wrapped)
        return is_stepwise or any(each is not False for each in terms)

    def texts(self, rollout: Rollout) -> dict[str, list]:
        """The lists that a batched reward would be given for those episodes."""
        places = rollout.batch.indices.repeat(rollout.tokens.shape[1]).tolist()
        rows = zip(*(x.flatten(0, 1).tolist() for x in (rollout.tokens, rollout.mask)), strict=True)
        examples = [self.mdp.examples_with_columns[place] for place in places]
        chosen, outputs = (
            Selection(self.mdp.split, places, examples),
            [[*compress(*r)] for r in rows],
        )
        return arguments_of(Completions.of(chosen, outputs, self.mdp.task.target_tokenizer))

    def log(self, name: str, value: torch.Tensor | float) -> None:
        self._figures[name] = mean_of_all(value, self.device, self._figures.get(name))

    def take_figures(self) -> dict[str, Pooled]:
        """What has been logged since the last call."""
        figures, self._figures = self._figures, {}
        return figures

    def whole_batch(self, tensor: torch.Tensor) -> torch.Tensor:
        """A tensor with a row for each source, joined with those of the run's other processes.

        Its other dimensions are padded with 0. Every process must ask, and no gradient passes.
        """
        if not tensor.dim():
            raise UsageError("whole_batch needs a row for each source. Take the mean after it.")
        return self.ranks.gathered(tensor)

    def is_labelled(self, batch: Batch) -> NDArray[np.bool_]:
        if isinstance(batch.indices, torch.Tensor):
            raise UsageError("A capturable loss cannot ask for references: get them in `collect`.")
        return self._is_labelled[batch.indices]

    def references(self, batch: Batch) -> Rollout:
        """Each example's reference as an episode, cut at the length cap, with no rewards."""
        gold = self._given(self._rows, self._drawn_rows(self._places_of(batch)), 1)
        return Rollout(batch, gold.tokens, gold.mask, gold.log_probs, gold.log_probs)

    def known_references(self, batch: Batch) -> Outputs:
        """The same for a batch of any examples: one that is not labelled gets length 0."""
        rows = np.flatnonzero(self.is_labelled(batch))
        lengths = torch.zeros_like(batch.sources.lengths)[:, None]
        if not len(rows):
            tokens = lengths.new_zeros(*lengths.shape, 0)
            return Outputs(tokens, lengths, tokens.float())
        gold = self._given(self._rows, self._drawn_rows(batch.indices[rows]), 1)
        index = to_device(rows, self.device)
        return Outputs(
            *(x.new_zeros(len(lengths), *x.shape[1:]).index_copy(0, index, x) for x in gold)
        )

    def labels(self, batch: Batch) -> list[NDArray[np.int32]]:
        """The ids of each example's reference, whole and with no end-of-sequence."""
        ending = len(self.mdp.task.target_tokenizer.ending)
        rows = self._drawn_rows(self._places_of(batch))
        return [self._rows[row][: -ending or None] for row in rows]

    def outputs(self, sequences: Sequence[NDArray], samples: int = 1) -> Outputs:
        """Ids like those of `labels` as episodes, `samples` for each source in turn."""
        ending = self.mdp.task.target_tokenizer.ending
        whole = Ragged([*ids.tolist(), *ending] for ids in sequences)
        return self._given(whole, np.arange(len(sequences)), samples)

    def altered_sources(self, batch: Batch, change: Callable[[NDArray], NDArray]) -> Sources:
        """Each source's ids after `change`, which is not shown those of a prompt."""
        prompt = self.mdp.task.source_tokenizer.encode("")
        altered = []
        for index in batch.indices:
            ids = self.sources[index].tolist()
            start = Prefix.similarity(ids, prompt)
            end = len(ids) - Postfix.similarity(ids[start:], prompt[start:])
            new = change(np.array(ids[start:end], np.int64)).tolist()
            altered.append([*ids[:start], *new, *ids[end:]])
        return gather_sources(Ragged(altered), np.arange(len(altered)), self.device)

    def references_for_critic(self, batch: Batch) -> Sources:
        """Each example's whole first reference, labelled or not. Nothing may imitate these."""
        self._require_references()
        fetch = partial(gather_sources, self._labels, batch.indices, self.device)
        return batch._from_host("references", fetch)

    def _require_references(self) -> None:
        if not self.mdp.task.corpus.has_references:
            raise UsageError("The agent asks for references, and the data has none.")

    def _places_of(self, batch: Batch) -> NDArray[np.int64]:
        self._require_references()
        if not self.is_labelled(batch).all():
            raise UsageError(
                "An agent may imitate only the labelled examples. Give it imitates = True, "
                "so that its batches hold no others."
            )
        return batch.indices

    def _drawn_rows(self, places: NDArray) -> NDArray[np.int64]:
        """One row of each example. The update's seed decides, so each call in it gets the same."""
        draw = hash((torch.initial_seed(), 0)) >> 32
        return self._first_rows[places] + (draw + places) % self._counts[places]

    def _given(self, sequences: Ragged, places: NDArray, samples: int) -> Outputs:
        task = self.mdp.task
        ids, whole = sequences.padded(places, task.target_tokenizer.pad_id)
        tokens, lengths = (
            to_device(array, self.device, torch.int64).unflatten(0, (-1, samples))
            for array in (ids[:, : task.max_length], whole.clip(max=task.max_length))
        )
        return Outputs(tokens, lengths, torch.zeros(tokens.shape, device=self.device))
