"""A run with its model, opened from its folder."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast

import gymnasium as gym
import torch

from seqgym.agents.game_world import world_of
from seqgym.core.devices import choose_device, seeded
from seqgym.core.errors import UsageError
from seqgym.core.plugins import explained
from seqgym.core.printing import shortened
from seqgym.core.settings import (
    Bounds,
    Count,
    Few,
    Many,
    Positive,
    Seed,
    Width,
    checked,
)
from seqgym.core.storage import folder_written_atomically
from seqgym.data.conversations import Conversation, is_chat
from seqgym.data.examples import SPLITS, Corpus, SplitName, clean
from seqgym.data.reading.chats import whole_chat
from seqgym.data.selection import select
from seqgym.data.task import CorpusSource
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.beam import search_name
from seqgym.decoding.policy import Policy
from seqgym.decoding.text import (
    LONGEST_SOURCE,
    Output,
    decode_texts,
    evaluate,
    every_pass_at,
    least_risk,
    nbest_texts,
    sample_texts,
)
from seqgym.decoding.turns import play_split
from seqgym.envs.config import EnvConfig, parse_keywords
from seqgym.envs.mdp import MDP, load_mdp
from seqgym.envs.wrapped import WrappedEnv, inner_of, wrapper_name
from seqgym.games.registry import is_game
from seqgym.games.task import GameTask
from seqgym.games.transcripts import Transcript
from seqgym.metrics.base import Metric
from seqgym.metrics.sacre import Chrf
from seqgym.models.hf.files import export
from seqgym.models.hf.model import PretrainedModel
from seqgym.models.own import OwnModel
from seqgym.models.registry import Architecture
from seqgym.rewards.function import FunctionMetric, MetricFunction
from seqgym.rewards.models import on_device
from seqgym.rewards.specs import Spec, make_metric
from seqgym.runs import folder as files
from seqgym.runs.advantages import Episode, episodes_of
from seqgym.runs.saved import SavedRun

_MOST_CHARACTERS = 64 * LONGEST_SOURCE  # More are refused without being tokenized.
_AllRollouts = Annotated[int, Bounds(1, 10**8)]
T = TypeVar("T")
Source = str | Sequence[Mapping[str, Any]] | Mapping[str, Any]
"""A text, the messages of a chat, or a row with `messages` and any `tools` and `system`."""


def _texts(sources: Iterable[Source]) -> list[str]:
    is_list = isinstance(sources, Iterable) and not isinstance(sources, str | Mapping)
    rows: list[Any] = list(sources) if is_list else []
    given = [each.get("messages") if isinstance(each, Mapping) else each for each in rows]
    if not (is_list and all(isinstance(each, str) or is_chat(each) for each in given)):
        raise UsageError(
            'The sources must be a list of strings, such as ["first", "second"], or a list of '
            "chats, each a list of messages."
        )
    try:
        return list(map(_text, rows))
    except UsageError as error:
        raise UsageError(f"A chat {error}.") from None


def _ids(tokenizer: Tokenizer, source: str) -> list[int]:
    if len(source) > _MOST_CHARACTERS or len(ids := tokenizer.encode(source)) > LONGEST_SOURCE:
        raise UsageError(
            f"A source may have {LONGEST_SOURCE:,} tokens, and {shortened(source)!r} has more. "
            "Cut it into parts, with one to a line."
        )
    return ids


def _text(source: Source) -> str:
    if isinstance(source, Mapping):
        return whole_chat(source["messages"], source)
    return source if isinstance(source, str) else Conversation.of(source)


class Run(SavedRun):
    """A trained decoder. Decoding needs only its folder; evaluating needs the data too."""

    def __init__(
        self,
        folder: str | os.PathLike,
        weights: str | None = "best",
        device: str = "auto",
        model: Any = None,
        env: gym.Env | None = None,
        game: Any = None,
    ) -> None:
        """`model`, `env` and `game` are the user's own again, since a folder imports no code."""
        super().__init__(folder, weights)
        self._game = game
        if game is not None and "game" not in self.config["env"]:
            raise UsageError("The run was not trained on a game of yours: leave out game.")
        self._env, paid_by = checked("env", env, gym.Env | None), self.config["env"].get("wrapper")
        if env is not None and wrapper_name(env) != paid_by:
            raise UsageError(
                f"The run was paid by {paid_by or 'its metric alone'}, and env has the wrappers "
                f"{wrapper_name(env) or 'of seqgym alone'}. Give the one that it was trained on."
            )
        target, original = choose_device(device), self.folder / files.PRETRAINED
        self.architecture = Architecture.stored(self.model_table, original, model, self.folder)
        state = self.read_weights()
        # What goes wrong in a user's model is no damage to the folder.
        errors = self._reading() if self.architecture.code is None else explained()
        with errors, torch.random.fork_rng([]):
            made = self.architecture.make(*self.tokenizers)
        try:
            made.load_state_dict(state)
        except RuntimeError as error:
            raise UsageError(
                f"The weights in {self.folder} do not fit the model {self.architecture.name}, so "
                f"one of the two is changed or damaged: {' '.join(str(error).split())[:300]}"
            ) from error
        self.policy = Policy(
            made.to(target),
            self.tokenizers[1],
            self.max_length,
            global_scores=self.global_scores,
            has_turns=is_game(self.config["env"].get("corpus")),
        )
        self.model = made.module if isinstance(made, OwnModel) else made
        """The torch module. For a model of the user's, an instance of that class."""

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def search(self, beam: int | None = None) -> str:
        """How it decodes with that beam: `greedy`, `beam 4` or `Viterbi`."""
        return search_name(self.policy, beam)

    def decode(
        self,
        sources: Iterable[Source],
        beam: int | None = None,
        mbr: int | None = None,
        utility: str | MetricFunction | None = None,
        seed: int | None = None,
    ) -> list[str]:
        """One output for each source; a blank source gives a blank output.

        By default the search is the one that gave the run's scores: for most agents, greedy.
        With `mbr`, it draws so many samples and returns the one that is most like the others under
        the metric `utility`. That is by default the run's own, or chrF where that cannot serve.
        """
        beam, mbr = checked("beam", beam, Few | None), checked("mbr", mbr, Few | None)
        if mbr is None:
            if utility is not None:
                raise UsageError("utility would have no effect: it needs mbr.")
            return self._for_each(sources, str, partial(decode_texts, self.policy, beam=beam))
        if beam:
            raise UsageError("mbr chooses among samples, and beam searches: give one of them.")
        metric = on_device(self._utility(utility), self.policy.device)

        def choose(tokenizer: Tokenizer, texts: Sequence[str]) -> list[str]:
            drawn = sample_texts(self.policy, tokenizer, texts, mbr)
            pairs = zip(texts, ([each.text for each in samples] for samples in drawn), strict=True)
            return [least_risk(source, samples, metric) for source, samples in pairs]

        with self._seeded(seed):
            return self._for_each(sources, str, choose)

    def sample(
        self, sources: Iterable[Source], n: int, temperature: float = 1.0, seed: int | None = None
    ) -> list[list[Output]]:
        """For each source `n` independent draws, with their `text` and `log_prob`.

        `log_prob` is at that temperature. Without `seed`, torch's global generator is used.
        """
        policy = replace(self.policy, temperature=checked("temperature", temperature, Positive))
        with self._seeded(seed):
            return self._for_each(
                sources, list, partial(sample_texts, policy, count=checked("n", n, Width))
            )

    def nbest(self, sources: Iterable[Source], n: int) -> list[list[Output]]:
        """For each source a beam of `n` outputs, best first, with their `text` and `log_prob`."""
        return self._for_each(
            sources, list, partial(nbest_texts, self.policy, count=checked("n", n, Few))
        )

    def _for_each(
        self,
        sources: Iterable[Source],
        blank: Callable[[], T],
        write: Callable[[Tokenizer, Sequence[str]], list[T]],
    ) -> list[T]:
        if self.policy.has_turns:
            raise UsageError("This run plays a game in turns: use run.play, or evaluate it.")
        texts = _texts(sources)
        filled = [text for text in texts if clean(text)]
        tokenizer = self.tokenizers[0]
        unread = [text for text in filled if tokenizer.unknown_id in _ids(tokenizer, text)]
        if unread:
            warnings.warn(
                f"{len(unread)} of {len(filled)} sources have characters or words that the model "
                f"has never seen and cannot read, such as {unread[0][:80]!r}.",
                stacklevel=3,
            )
        with explained():
            outputs = iter(write(tokenizer, filled))
        return [next(outputs) if clean(text) else blank() for text in texts]

    def _seeded(self, seed: int | None) -> AbstractContextManager:
        seed = checked("seed", seed, Seed | None)
        return nullcontext() if seed is None else seeded([seed], self.policy.device)

    def _utility(self, given: str | MetricFunction | None) -> Metric:
        """It must score a text against references, and nothing else."""

        def serves(metric: Metric) -> bool:
            return all(
                part.needs_references or type(part) is FunctionMetric for part in metric.parts
            )

        keywords = self.environment[1]
        unit, tokenize = keywords.get("unit", "word"), keywords.get("bleu_tokenize", "13a")
        make = partial(make_metric, unit=unit, tokenize=tokenize)
        if given is None:
            own = (keywords[key] for key in ("eval_metric", "metric") if key in keywords)
            return next(filter(serves, map(make, own)), Chrf())
        if not serves(metric := make(given)):
            raise UsageError(
                "utility compares two samples, so it must be a metric of references, such as chrf, "
                "or a function of (hypothesis, references)."
            )
        return metric

    def evaluate(
        self,
        split: SplitName = "test",
        beam: int | None = None,
        eval_examples: int | Literal["all"] | None = None,
        metric: Spec | None = None,
        data: str | os.PathLike | Iterable | None = None,
        eval_metric: Spec | None = None,
        samples: int | None = None,
    ) -> dict[str, Any]:
        """The scores of a split, laid out as in `result.json`.

        `beam`, `eval_examples` and the metrics are by default the run's. `data` is where that now
        is, or the rows again if they were in memory. With n `samples` of each example, there are
        also `pass@1` to `pass@n`.
        """
        samples = checked("samples", samples, Few | None)
        split, beam = checked("split", split, SplitName), checked("beam", beam, Few | None)
        limit = self.config.get("eval_examples") if eval_examples is None else eval_examples
        limit = checked("eval_examples", limit, Count | Literal["all"] | None)
        given = files.without_none({"metric": metric, "data": data, "eval_metric": eval_metric})
        if metric is not None:  # It is what is asked for, so no other metric may take its name.
            given.setdefault("eval_metric", None)
        keywords, source = self._environment_with(given)
        game = self._mdp(keywords, source, split).game if self.policy.has_turns else None
        self._require_same(corpus := game.corpus if game else source.read(), split)
        is_head = self.config.get("eval_head", False)
        chosen = select(split, corpus.splits[split], None if limit == "all" else limit, is_head)
        judge = replace(keywords.judge(), game=game).on(self.policy.device)
        judge.require_references(chosen.examples)
        with explained():
            if metric is None and self.config["env"].get("wrapper"):
                if judge.scores_without_reward and not self._env:
                    judge = replace(judge, knows_reward=False)
                else:
                    mdp = load_mdp(keywords, source, self.tokenizers)
                    judge = self._wrapped(mdp, split).judging(judge)
            scores = evaluate(self.policy, self.tokenizers[0], chosen, judge, beam).scores
            if samples:
                scores |= every_pass_at(self.policy, self.tokenizers[0], chosen, judge, samples)
        return scores

    def play(
        self,
        episodes: int = 1,
        *,
        split: SplitName = "test",
        temperature: float | None = None,
        seed: int | None = None,
    ) -> list[Transcript]:
        """The transcripts of the first seeds of a split, each with its `turns`.

        Play is greedy, as in `evaluate`. At a `temperature` it samples, and the luck is new too.
        """
        if not self.policy.has_turns:
            raise UsageError("This run's environment has no turns: use run.decode.")
        episodes, split = checked("episodes", episodes, Many), checked("split", split, SplitName)
        temperature = checked("temperature", temperature, Positive | None)
        game = cast(GameTask, self._mdp(*self._environment_with({}), split).game)
        if episodes > len(examples := game.split(split)):
            raise UsageError(f"The {split} split has {len(examples):,} seeds: ask for no more.")
        chosen = select(split, examples, episodes, is_head=True)
        policy = replace(self.policy, temperature=temperature or 1)
        with self._seeded(seed), explained():
            matches = play_split(policy, game, chosen, is_greedy=not temperature)
        return [match.transcript for match in matches]

    def advantages(
        self,
        examples: int = 8,
        samples: int = 4,
        *,
        rollouts: int = 64,
        split: SplitName = "train",
        seed: int | None = 0,
        metric: Spec | None = None,
        data: str | os.PathLike | Iterable | None = None,
    ) -> list[Episode]:
        """Episodes of the policy, `samples` for each of `examples`, with their true advantages.

        These are exact for the default model of a diagnostic or of Lake. Otherwise a value is the
        mean return of so many `rollouts` from its prefix. For `metric` and `data`, see `evaluate`.
        """
        examples, samples = checked("examples", examples, Many), checked("samples", samples, Few)
        rollouts = checked("rollouts", rollouts, Annotated[int, Bounds(2, 1_000_000)])
        checked("examples * samples * rollouts", examples * samples * rollouts, _AllRollouts)
        keywords, source = self._environment_with(
            files.without_none({"metric": metric, "data": data})
        )
        # The agent's keys may have asked for rewards at other times than the environment's.
        reward = self.config.get("agent", {}).get("reward", keywords.reward)
        keywords = replace(keywords, split=checked("split", split, SplitName), reward=reward)
        mdp = self._mdp(keywords, source, split)
        mdp = replace(mdp, metric=mdp.judge.on(self.policy.device).metric)
        is_wrapped = metric is None and self.config["env"].get("wrapper")
        wrapped = self._wrapped(mdp, split) if is_wrapped else None
        world = world_of(mdp, 0, self.policy.device, wrapped=wrapped)
        policy = replace(self.policy, max_length=mdp.task.max_length)
        with self._seeded(seed), explained():
            return [*episodes_of(policy, world, examples, samples, rollouts)]

    @explained()
    def _mdp(self, keywords: EnvConfig, source: CorpusSource, split: SplitName) -> MDP:
        mdp = load_mdp(keywords, source, self.tokenizers)
        self._require_same(mdp.task.corpus, split)
        return mdp

    def _environment_with(self, given: Mapping[str, Any]) -> tuple[EnvConfig, CorpusSource]:
        given = {**given, **files.without_none({"game": self._game})}
        values = {**self.keywords_under(given), **given}
        if self.policy.has_turns and "data" in given:
            raise UsageError("A run on a game is evaluated by playing that: leave out data.")
        if self.policy.has_turns:  # Playing needs no transcripts.
            values.pop("data", None)
        return parse_keywords(values)

    def _wrapped(self, mdp: MDP, split: SplitName) -> WrappedEnv:
        name = self.config["env"]["wrapper"]
        if self._env is None:
            raise UsageError(
                f"The run was paid by the wrapped environment {name}, which is not saved with it. "
                "Give it again, as seqgym.load(folder, env=...), or name a metric (--metric)."
            )
        if split == "all":
            raise UsageError(f"The wrapped environment {name} plays one split at a time.")
        task = inner_of(self._env).task
        self._require_same(task.corpus, split)
        self.require_tokenizers(task.source_tokenizer, task.target_tokenizer)
        return WrappedEnv(self._env, mdp)

    def _require_same(self, corpus: Corpus, split: SplitName) -> None:
        for name in SPLITS if split == "all" else [split]:
            if corpus.hashes[name] != self._hashes[name]:
                raise UsageError(
                    f"The {name} split is not the one that {self.folder} was trained with. "
                    "Restore the data, or use `seqgym decode` for new text."
                )

    def export(self, folder: str | os.PathLike) -> Path:
        """Write the model and its tokenizer to a new folder, which `from_pretrained` loads."""
        if not isinstance(self.model, PretrainedModel):
            raise UsageError(
                f"The model of {self.folder} is seqgym's own {self.architecture.name}, which "
                "transformers cannot load. Only a run trained with --model hf:... is exported."
            )
        out = Path(folder).expanduser().absolute()
        files.check_free(out, called="folder")
        try:
            with folder_written_atomically(out) as staging:
                export(self.model, self.policy.max_length, staging)
        except OSError as error:
            raise UsageError(f"Cannot write to {out}: {error.strerror}.") from None
        return out
