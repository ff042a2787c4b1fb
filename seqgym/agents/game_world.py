"""The training split of a game, as agents use it."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NoReturn, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.world import BRANCH_ROWS, World
from seqgym.core.distributed import ALONE, Ranks
from seqgym.core.errors import NoTurnsError, UsageError
from seqgym.data.ragged import Ragged
from seqgym.decoding.policy import Policy, Sources, gather_sources
from seqgym.decoding.rows import Prefixes
from seqgym.decoding.turns import as_tensors, fresh_luck, play, stacked
from seqgym.envs.mdp import MDP
from seqgym.envs.wrapped import WrappedEnv
from seqgym.games.match import Match
from seqgym.games.task import GameTask


def world_of(
    mdp: MDP,
    labelled: int | str,
    device: torch.device,
    ranks: Ranks = ALONE,
    wrapped: WrappedEnv | None = None,
) -> World:
    """`labelled` is how many examples, or transcripts, may be imitated."""
    if mdp.game:
        return GameWorld(mdp, mdp.task.labelled_rows(labelled), device, ranks)
    return World(mdp, mdp.task.labelled(labelled), device, ranks, wrapped)


class GameWorld(World):
    """Its rewards come only from play, and its references are transcripts."""

    def __init__(
        self, mdp: MDP, labelled: NDArray[np.int64], device: torch.device, ranks: Ranks = ALONE
    ) -> None:
        super().__init__(mdp, labelled[:0], device, ranks)
        self.task = cast(GameTask, mdp.task)
        self.labelled = self.labelled_rows = labelled

    def play(
        self,
        policy: Policy,
        batch: Batch,
        samples: int = 1,
        prefixes: Prefixes | None = None,
        is_greedy: bool = False,
        is_noisy: bool = True,
    ) -> Rollout:
        if prefixes is not None:
            raise NoTurnsError("it gives the beginning of each output")
        indices = batch.indices.repeat(samples).tolist()
        matches = self.task.begin(self.mdp.split, indices, fresh_luck(len(indices), self.device))
        sources = Sources(batch.sources.tokens, batch.sources.lengths)
        log_probs = self._played(policy, sources, matches, is_greedy)
        dialogues, outputs = as_tensors(sources, matches, policy.tokenizer.pad_id)
        rewards, chances = (
            stacked(rows, len(batch.indices), self.device, np.float64).to(outputs.log_probs)
            for rows in ([match.rewards for match in matches], log_probs)
        )
        figures = {
            "turns": np.mean([len(match.turns) for match in matches]).item(),
            "out_of_turns": np.mean([match.is_capped for match in matches]).item(),
        }
        batch = replace(batch, sources=dialogues)
        return Rollout(batch, outputs.tokens, outputs.mask, rewards, chances, figures=figures)

    def sampled(self, policy: Policy, batch: Batch) -> tuple[Any, Tensor, Tensor]:
        rollout = self.play(policy, batch)
        return rollout.batch.sources, rollout.tokens, rollout.mask

    def branch_returns(
        self,
        policy: Policy,
        rollout: Rollout,
        where: Tensor,
        branches: int,
        gamma: float = 1.0,
        is_noisy: bool = True,
        keeps_token: bool = False,
    ) -> Tensor:
        """The game is played again up to each prefix, and goes on from there with new luck.

        If it `keeps_token`, the token after the prefix is written too, under that new luck.
        """
        found = rollout.rewards.new_zeros(*where.shape, branches)
        for cells in where.nonzero().split(max(1, BRANCH_ROWS // branches)):
            starts = [cell for cell in cells.tolist() for _ in range(branches)]
            lucks = fresh_luck(len(starts), self.device)
            torch.rand((), device=self.device)  # No token may be left to draw, and luck must move.
            with self.task.rules.isolated():
                matches = self._replayed(rollout, starts, lucks, keeps_token)
            indices = rollout.batch.indices[cells[:, 0].cpu().numpy()]
            self._played(policy, self.batch(indices).sources, matches)
            returns = [
                sum(gamma**wait * reward for wait, reward in enumerate(match.rewards[time:]))
                for match, (*_, time) in zip(matches, starts, strict=True)
            ]
            found[cells.unbind(dim=1)] = found.new_tensor(returns).view(-1, branches)
        return found

    def replies(self, rollout: Rollout, source: int, sample: int) -> list[str]:
        """The text that the model read after each token of an episode. Within a turn it is none."""
        dialogues, mask = rollout.batch.sources, rollout.mask[source, sample]
        read = dialogues.read[source, sample].tolist()
        places = dialogues.places[source, sample][mask].tolist()
        shown = self.task.language.shown
        return [*(shown(read[at + 1 : later], read[at]) for at, later in pairwise(places)), ""]

    def texts(self, rollout: Rollout) -> dict[str, list]:
        """A completion has a line for each of the agent's turns, and one for each reply."""
        texts, samples = super().texts(rollout), rollout.tokens.shape[1]
        for row, ids in enumerate(texts["completion_ids"]):
            replies, lines, start = self.replies(rollout, *divmod(row, samples)), [], 0
            for end, reply in enumerate(replies, 1):
                if reply or end == len(ids):
                    lines += [self.task.target_tokenizer.decode(ids[start:end]), reply]
                    start = end
            texts["completions"][row] = "\n".join(lines[:-1])
        del texts["finished"]
        return texts

    def _replayed(
        self, rollout: Rollout, cells: list[list[int]], lucks: list[int], keeps_token: bool
    ) -> list[Match]:
        """For each source, sample and time, the episode as it stood before that token."""
        dialogues = rollout.batch.sources
        tokens, read, luck = (x.tolist() for x in (rollout.tokens, dialogues.read, dialogues.luck))
        indices = [rollout.batch.indices[source] for source, _, _ in cells]
        matches = self.task.begin(self.mdp.split, indices, [luck[s][n] for s, n, _ in cells])
        for match, (source, sample, time), new in zip(matches, cells, lucks, strict=True):
            for token in tokens[source][sample][:time]:
                if not match.is_over:
                    match.write(token)
            if match.is_over or match.read != read[source][sample][: len(match.read)]:
                raise UsageError(
                    f"The game {self.task.rules.source.name} gave other replies when the episode "
                    f"with seed {match.seed} was played again, so nothing can branch from it. Draw "
                    "all of its chance from self.np_random."
                )
            match.change_luck(new)
            if keeps_token:
                match.write(tokens[source][sample][time])
        return matches

    def _played(
        self, policy: Policy, sources: Sources, matches: list[Match], is_greedy: bool = False
    ) -> list[list[float]]:
        log_probs = play(policy, sources, matches, is_greedy)
        self.played += len(matches)
        self.mdp.ledger.scored += sum(len(match.turns) for match in matches)
        return log_probs

    def host_rewards(self, *_: Any, **__: Any) -> NoReturn:
        raise NoTurnsError("it asks for the rewards of outputs that the game has not answered")

    def is_labelled(self, batch: Batch) -> NDArray[np.bool_]:
        return np.zeros(len(batch.indices), bool)

    def references(self, batch: Batch) -> Rollout:
        """The transcripts with the batch's numbers. They come with sources of their own."""
        if not np.isin(batch.indices, self.labelled).all():
            raise UsageError("An agent may imitate only transcripts. Give it imitates = True.")
        chosen = [self.task.recorded[index] for index in batch.indices]
        firsts = Ragged(each.source for each in chosen)
        sources = gather_sources(firsts, np.arange(len(chosen)), self.device)
        dialogues, gold = as_tensors(sources, chosen, self.task.target_tokenizer.pad_id)
        batch = replace(batch, sources=dialogues)
        return Rollout(batch, gold.tokens, gold.mask, gold.log_probs, gold.log_probs)

    def _require_references(self) -> None:
        raise NoTurnsError("it needs one reference for each source")
