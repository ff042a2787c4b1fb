"""The keywords of an environment."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, cast

import gymnasium as gym

from seqgym.core.errors import UsageError
from seqgym.core.plugins import is_path
from seqgym.core.settings import (
    Count,
    Length,
    Natural,
    build_each,
    choose,
    key_names,
)
from seqgym.data.examples import SplitName, columns_of
from seqgym.data.pretrained import SLOT
from seqgym.data.pretrained_vocabulary import Pretrained
from seqgym.data.reading.lines import read_text
from seqgym.data.reading.rules import Rules
from seqgym.data.tagging import Tags, WordShapes
from seqgym.data.task import CORPORA, CorpusSource, load_corpus
from seqgym.data.user_data import UserData, UserDataWithColumns
from seqgym.data.vocabularies import Vocabulary, Words, parse_vocabulary, writes_tags
from seqgym.envs.cards import built_in
from seqgym.envs.diagnostics.base import Diagnostic
from seqgym.envs.diagnostics.registry import (
    DIAGNOSTICS,
    KEYWORDS,
    defined,
    find_diagnostic,
    is_diagnostic,
)
from seqgym.envs.units import suited_metric
from seqgym.games.registry import GAME_KEYWORDS, GAMES, is_game
from seqgym.huggingface import is_pretrained
from seqgym.metrics.base import Metric
from seqgym.metrics.bleu import Bleu
from seqgym.metrics.costs import Costs, checked_costs, parse_costs
from seqgym.rewards.columns import columns_read, is_blank, reads_references
from seqgym.rewards.models import in_version
from seqgym.rewards.reports import Judge
from seqgym.rewards.specs import Spec, make_metric, metric_names

RewardTiming = Literal["terminal", "delta"]


@dataclass(frozen=True)
class EnvConfig:
    """What every environment takes. The corpus adds its own, such as `data` or `length`."""

    corpus: str = "files"
    """Where a card's examples come from: `files`, the corpus of a built-in card, or a
    diagnostic."""
    split: SplitName = "train"
    """Whose examples are played. `all` has every example, in file order."""
    metric: str | Callable | Sequence | None = None
    """What gives the reward: a metric, a function, a model or a sum. By default `bleu`; `edit` for
    single words, `hamming` for tags."""
    eval_metric: str | Callable | Sequence | None = None
    """What a run reports and selects its checkpoints by, if not `metric`."""
    reward_model_version: Literal[1, 2] | None = None
    """Of `classifier` and `embedding`, for a stored run that must get the rewards that it got."""
    unit: Literal["word", "char"] = "word"
    """What the metrics `edit` and `hamming` count, unless they say."""
    bleu_tokenize: str | None = None
    """BLEU's tokenizer, unless the metric names one. By default `13a`, but in your own data this
    and `unit` follow from the references."""
    costs: Mapping | str | os.PathLike | None = None
    """Of each wrong tag, for `hamming`. A file is read at once, so that a run keeps its content."""
    reward: RewardTiming = "terminal"
    """Reward the score once at the end, or its change at each step."""
    max_length: Length | None = None
    """The most steps in an episode, end-of-sequence included. By default the longest reference,
    plus a quarter or 16 tokens if that is more; 64 with no references. In a game it bounds a turn,
    by default to 16 tokens, or 64 for a pretrained model."""
    tokenizer: str = "auto"
    """Of the outputs: auto, word, char or sentencepiece, with an optional :size=N; tag; or
    hf:NAME_OR_PATH."""
    source_tokenizer: str | None = None
    """By default the same kind as `tokenizer`, or `word-shape` under `tag`. A Hugging Face
    `tokenizer` serves both sides."""
    prompt: str = SLOT
    """What a Hugging Face tokenizer makes of a source. The other tokenizers take none."""
    chat_template: bool | None = None
    """Whether the prompt is put in the model's chat template. By default it is, unless the prompt
    is your own. Give false for a base model that ships a template."""
    stop_ids: tuple[Natural, ...] | None = None
    """The ids of a Hugging Face tokenizer that end an output. By default all of its model's.
    References end with the first."""
    src_lang: str | None = None
    """A multilingual Hugging Face model's code for the sources. By default that in its files."""
    tgt_lang: str | None = None
    """The same for the outputs."""
    labelled: Count | Literal["all"] = "all"
    """How many training examples an agent may imitate. Rewards come from all of them."""
    render_mode: Literal["ansi", "rgb_array"] | None = None
    """`ansi` shows the example and each token with its reward, and `rgb_array` draws that text."""

    def __post_init__(self) -> None:
        if self.prompt.count(SLOT) != 1:
            raise UsageError(
                f"The prompt {self.prompt!r} must hold {SLOT} once, as in 'In German: {SLOT}'."
            )
        if self.metric is None:
            object.__setattr__(self, "metric", "hamming" if writes_tags(self.tokenizer) else "bleu")
        if isinstance(self.costs, Mapping):
            object.__setattr__(self, "costs", checked_costs(self.costs))
        elif self.costs is not None:
            path = Path(self.costs).expanduser()
            object.__setattr__(self, "costs", parse_costs("\n".join(read_text(path).lines), path))

    def judge(self) -> Judge:
        """`costs` go to each of the two metrics that has `hamming`."""
        costs = cast(Costs | None, self.costs)
        in_reward = "hamming" in metric_names(self.metric)
        in_eval = "hamming" in metric_names(self.eval_metric)
        reward_costs = costs if in_reward or not in_eval else None
        bleu = Bleu(self.bleu_tokenize) if self.bleu_tokenize else Bleu()

        def make(spec: Spec, costs: Costs | None) -> Metric:
            metric = make_metric(spec, self.unit, costs, tokenize=bleu.tokenize)
            return in_version(metric, self.reward_model_version)

        metric = make(cast(Spec, self.metric), reward_costs)
        if self.eval_metric is None:
            return Judge(metric, bleu=bleu)
        return Judge(metric, make(self.eval_metric, costs if in_eval else None), bleu=bleu)

    def vocabularies(self, cuts_chats: bool = True) -> tuple[Vocabulary, Vocabulary]:
        """Those of the sources and of the outputs."""
        own = None if is_pretrained(self.tokenizer) else self.source_tokenizer
        chat: dict[str, Any] = {"chat_template": self.chat_template, "stop_ids": self.stop_ids}
        chat |= {"src_lang": self.src_lang, "tgt_lang": self.tgt_lang}
        if (given := [key for key in chat if chat[key]]) and not is_pretrained(self.tokenizer):
            raise UsageError(f"For {given[0]} you need a Hugging Face model or tokenizer.")
        chat["cuts_chats"] = cuts_chats
        target = parse_vocabulary(self.tokenizer, self.prompt, **chat)
        usual = "word-shape" if isinstance(target, Tags) else self.tokenizer
        source = parse_vocabulary(own or usual, self.prompt, is_source=True, **chat)
        if isinstance(target, Tags):
            if type(source) not in (Words, WordShapes):
                raise UsageError(
                    "One tag for each word needs one source token for each word: "
                    "use source_tokenizer=word-shape or source_tokenizer=word."
                )
        elif self.corpus == "treebank":
            raise UsageError(
                "This environment takes exactly one tag for each word, so it needs tokenizer=tag "
                "and one of seqgym's own models."
            )
        elif self.costs is not None:
            raise UsageError("costs are between tags: use seqgym/PosTagging-v0, or tokenizer=tag.")
        return source, target


def parse_keywords(values: Mapping[str, Any]) -> tuple[EnvConfig, CorpusSource]:
    """An environment's keywords, with the defaults that follow from a user's references."""
    keywords, source = check_keywords(values)
    if not isinstance(source, UserData) or source.data is None:
        return keywords, source
    if source.plain_chats is None and Rules.of(source.reader_version).plain_chats:
        units = keywords.vocabularies()[0]
        if isinstance(units, Pretrained) and units.is_chat:
            source = replace(source, plain_chats=True)
    if source.unlabelled is None and Rules.of(source.reader_version).unlabelled:
        source = _keeping_unlabelled(source, keywords.judge())
    chosen: dict[str, Any] = {"bleu_tokenize": "13a"}
    lacking = [key for key in ("metric", "unit", "bleu_tokenize") if values.get(key) is None]
    if lacking and not writes_tags(keywords.tokenizer):
        chosen |= suited_metric(load_corpus(source))
    return replace(keywords, **{key: chosen[key] for key in lacking if key in chosen}), source


def _keeping_unlabelled(source: UserData, judge: Judge) -> UserData:
    """The data with its rows that have no reference, in each split whose metrics need none."""
    dropped = replace(source, unlabelled="drop")
    if reads_references(judge.metric.parts) or source.target == "none":
        return dropped
    kept = replace(source, unlabelled="train" if reads_references(judge.parts) else "keep")
    corpus = load_corpus(kept)
    rows = [columns_of(example) for example in corpus.splits["all"] if not example.references]
    # A function may read the references under the name of their column.
    blank = [name for row in rows[:1] for name in row if all(is_blank(r[name]) for r in rows)]
    if len(rows) == len(corpus.splits["all"]) or reads_references(judge.metric.parts, blank):
        return dropped
    return replace(source, unlabelled="train") if reads_references(judge.parts, blank) else kept


def check_keywords(values: Mapping[str, Any]) -> tuple[EnvConfig, CorpusSource]:
    """Check an environment's keywords, without reading any data."""
    name, corpus = _corpus(values.get("corpus", EnvConfig.corpus))
    usual = KEYWORDS if is_diagnostic(name) else GAME_KEYWORDS if is_game(name) else {}
    values = {**usual, **values, "corpus": name}
    if "data" in values and "data" not in key_names(corpus):
        other = "Turns-v0" if is_game(name) else "Text-v1"
        raise UsageError(f"This environment has its own data. For your files use seqgym/{other}.")
    keywords, source = build_each([EnvConfig, corpus], values, "environment")
    if keywords.chat_template is None and has_own_prompt(values):
        keywords = replace(keywords, chat_template=False)
    if isinstance(source, Diagnostic):
        _require_as_defined(keywords, source)
    if is_game(name):
        _require_game_keywords(keywords)
    keywords.vocabularies()
    if any(part.reads_columns for part in keywords.judge().parts) and corpus is UserData:
        source = UserDataWithColumns(**all_keywords(source))
    if isinstance(source, UserData) and source.group_by is None:
        source = replace(source, group_by=columns_read(keywords.judge().parts))
    return keywords, source


def _corpus(given: Any) -> tuple[str, Any]:
    """Its name and its class. Nothing is imported, since the keywords may be a folder's."""
    if isinstance(given, type):
        return find_diagnostic(given)
    if is_path(given):
        return given, defined(given)
    return given, choose("corpus", given, CORPORA | DIAGNOSTICS | GAMES)


def _require_as_defined(keywords: EnvConfig, diagnostic: Diagnostic) -> None:
    if not writes_tags(keywords.tokenizer):
        raise UsageError(
            "A diagnostic takes one of its own tokens for each symbol, so it needs tokenizer=tag, "
            "and no Hugging Face model."
        )
    if (keywords.max_length or diagnostic.length) < diagnostic.length:
        raise UsageError(
            f"max_length ({keywords.max_length}) would cut episodes of length {diagnostic.length}. "
            "Raise it, or lower length."
        )


def _require_game_keywords(keywords: EnvConfig) -> None:
    if keywords.metric != GAME_KEYWORDS["metric"]:
        raise UsageError("A game pays its own rewards: leave out the metric, or give eval_metric.")
    if any(part.needs_references for part in keywords.judge().parts):
        raise UsageError("A game has no references: eval_metric must score a transcript alone.")
    if keywords.source_tokenizer or not (
        keywords.tokenizer == EnvConfig.tokenizer or is_pretrained(keywords.tokenizer)
    ):
        raise UsageError(
            "A game is played in its `words`, or in the tokens of a Hugging Face model: leave out "
            "the tokenizer."
        )


def has_own_prompt(values: Mapping[str, Any]) -> bool:
    """That of a built-in card says what the task is, which a chat model must be told too."""
    cards = (gym.spec(env_id).kwargs for env_id in built_in)
    ours = [card.get("prompt") for card in cards if card["corpus"] == values.get("corpus")]
    return "prompt" in values and values["prompt"] not in ours


def all_keywords(*parsed: Any) -> dict[str, Any]:
    """The inverse of `parse_keywords`, defaults included. A user's metric is not copied."""
    return {key.name: getattr(each, key.name) for each in parsed for key in fields(each)}
