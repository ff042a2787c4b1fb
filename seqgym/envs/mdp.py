"""The Markov decision process that an environment's keywords define."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import cast

import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError, unknown
from seqgym.data.examples import Example
from seqgym.data.task import CAP_WITHOUT_REFERENCES, CorpusSource, Task, load_corpus, load_task
from seqgym.data.tokenizers import Tokenizer
from seqgym.data.user_data import UserData, UserDataWithColumns
from seqgym.envs.config import EnvConfig, RewardTiming, all_keywords
from seqgym.envs.diagnostics.base import Diagnostic
from seqgym.envs.diagnostics.scorer import DiagnosticScorer
from seqgym.envs.winnable import require_winnable
from seqgym.games.source import GameSource
from seqgym.games.task import GameTask, load_game
from seqgym.huggingface import is_pretrained
from seqgym.metrics.base import Metric, PrefixScorer
from seqgym.metrics.bleu import Bleu
from seqgym.metrics.costs import Costs
from seqgym.rewards.batched import BatchedMetric
from seqgym.rewards.diagnostic import Return
from seqgym.rewards.function import Function, FunctionScorer
from seqgym.rewards.ledger import Ledger
from seqgym.rewards.reports import Judge
from seqgym.rewards.sums import WeightedSum
from seqgym.rewards.term_scorer import Setting, TermScorer


@dataclass(frozen=True)
class MDP:
    """The examples that episodes start from, and their reward."""

    task: Task
    split: str
    metric: Metric
    reward: RewardTiming
    costs: NDArray[np.float32] | None = field(default=None, compare=False)
    """The user's, by id: `[right, written]`."""
    eval_metric: Metric | None = None
    ledger: Ledger = field(default_factory=Ledger, compare=False)
    diagnostic: Diagnostic | None = None
    """The corpus, if it is one."""
    bleu: Bleu = field(default_factory=Bleu)
    """What is reported beside the metrics."""
    source: CorpusSource | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.game and self.reward != "delta":
            raise UsageError("A game pays each turn as it ends: leave out reward=terminal.")

    @property
    def game(self) -> GameTask | None:
        """The task, if it has turns."""
        return self.task if isinstance(self.task, GameTask) else None

    @cached_property
    def noise(self) -> NDArray[np.float64] | None:
        """The standard deviation of what a learner gets besides the reward, at each step."""
        if not (self.diagnostic and self.diagnostic.noise):
            return None
        shares = np.ones(self.diagnostic.length)
        shares[:-1] = self.reward == "delta"
        return self.diagnostic.noise * np.sqrt(shares / shares.sum())

    @cached_property
    def limits(self) -> NDArray[np.int64]:
        return self.task.limits(self.split)

    @cached_property
    def examples(self) -> tuple[Example, ...]:
        return self.task.split(self.split)

    @cached_property
    def examples_with_columns(self) -> tuple[Example, ...]:
        """A user's data keeps its other columns only for a reward, so it may be read again."""
        if type(self.source) is not UserData:
            return self.examples
        with warnings.catch_warnings(action="ignore"):
            again = load_corpus(UserDataWithColumns(**all_keywords(self.source)))
        rows = (each.splits[self.split] for each in (self.task.corpus, again))
        twins = {id(plain): whole for plain, whole in zip(*rows, strict=True)}
        return tuple(twins[id(each)] for each in self.examples)

    @cached_property
    def scorer(self) -> PrefixScorer:
        if self.diagnostic and isinstance(self.metric, Return):
            return DiagnosticScorer(self.diagnostic, self.examples, self.reward == "terminal")
        if not isinstance(self.metric, Function | BatchedMetric | WeightedSum):
            return self._scorer_of(self.metric)
        setting = Setting(self.task, self.split, self.reward == "delta", self.ledger)
        return TermScorer(self.metric, setting, self._scorer_of)

    @property
    def judge(self) -> Judge:
        return Judge(self.metric, self.eval_metric, bleu=self.bleu, game=self.game)

    def _scorer_of(self, metric: Metric) -> PrefixScorer:
        if isinstance(metric, Function):
            return FunctionScorer(metric, self.examples, self.split, self.task.target_tokenizer)
        return _shared_scorer(self.task, self.split, metric)


def load_mdp(
    keywords: EnvConfig,
    source: CorpusSource,
    saved: tuple[Tokenizer, Tokenizer] | None = None,
    is_stored: bool = False,
    is_imitated: bool = False,
) -> MDP:
    """A run's `saved` tokenizers take the place of those that would be learnt.

    A task that `is_stored`, or has such tokenizers, has begun and is not refused. References
    shape a chat's prompt only if the task `is_imitated`, or a metric compares outputs with them.
    """
    judge = keywords.judge()
    task: Task
    if isinstance(source, GameSource):
        task = load_game(source, keywords.vocabularies(False), keywords.max_length, saved)
    elif saved and keywords.max_length:
        task = Task(load_corpus(source), *saved, keywords.max_length)
    else:
        cuts_chats = is_imitated or any(part.needs_references for part in judge.parts)
        task = load_task(source, *keywords.vocabularies(cuts_chats), keywords.max_length)
    costs = None if keywords.costs is None else _cost_matrix(cast(Costs, keywords.costs), task)
    splits = task.corpus.splits
    judge.require_references([*splits["valid"], *splits["test"]], splits["train"])
    if isinstance(source, UserData) and not keywords.max_length:
        task = _with_room(task, judge.metric, is_pretrained(keywords.tokenizer))
    if not (saved or is_stored):
        require_winnable(task, keywords)
    mdp = MDP(task, keywords.split, judge.metric, keywords.reward, costs, judge.eval_metric)
    diagnostic = source if isinstance(source, Diagnostic) else None
    return replace(mdp, diagnostic=diagnostic, bleu=judge.bleu, source=source)


def _with_room(task: Task, metric: Metric, is_pretrained: bool) -> Task:
    """References that no metric compares an output with, such as short answers, do not cap it."""
    is_free = is_pretrained or any(part.reads_columns for part in metric.parts)
    is_free &= not any(part.needs_references for part in metric.parts)
    if is_free and task.max_length < CAP_WITHOUT_REFERENCES and not task.stopping.has_fixed_length:
        return replace(task, max_length=CAP_WITHOUT_REFERENCES)
    return task


def _cost_matrix(costs: Costs, task: Task) -> NDArray[np.float32]:
    tokenizer = task.target_tokenizer
    ids = {tokenizer.tokens[id_]: id_ for id_ in tokenizer.ordinary}
    matrix = 1 - np.eye(len(tokenizer), dtype=np.float32)
    for right, row in costs.items():
        for tag in (right, *row):
            if tag not in ids:
                raise UsageError(f"In costs: {unknown('tag', tag, ids)}")
        matrix[ids[right], [ids[written] for written in row]] = list(row.values())
    return matrix


@lru_cache(maxsize=8)
def _shared_scorer(task: Task, split: str, metric: Metric) -> PrefixScorer:
    references = [example.references for example in task.split(split)]
    return metric.prefix_scorer(references, task.target_tokenizer)
