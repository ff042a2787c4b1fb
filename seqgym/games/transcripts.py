"""What was said in an episode."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from seqgym.core.errors import UsageError
from seqgym.core.printing import shortened, visible
from seqgym.data.chat_templates import messages_of
from seqgym.data.examples import Example

Value = str | int
"""An observation or an action: text, or a member of a `Discrete` space."""
Exchange = Sequence[tuple[str, str]]
"""A transcript to imitate, as the text of each turn's observation and action."""


class Turn(NamedTuple):
    observation: Value
    action: Value
    reward: float


@dataclass(frozen=True)
class Transcript:
    seed: int
    """Of the game's `reset`."""
    turns: list[Turn]
    last: Value
    """The observation that followed the last turn."""

    @property
    def total(self) -> float:
        """The return."""
        return sum(turn.reward for turn in self.turns)

    @property
    def messages(self) -> list[dict[str, str]]:
        """As a chat, in which the game is the user."""
        return [
            {"role": role, "content": str(value)}
            for turn in self.turns
            for role, value in [("user", turn.observation), ("assistant", turn.action)]
        ]

    def lines(self) -> Iterator[str]:
        for observation, action, reward in self.turns:
            yield f"game    {observation}"
            yield f"agent   {action}" + f"  ({reward:+.4g})" * bool(reward)
        yield f"game    {self.last}"

    def __str__(self) -> str:
        lines = [f"seed    {self.seed}", *self.lines(), f"return  {self.total:.4f}"]
        return "\n".join(map(visible, lines))

    def in_one_line(self) -> str:
        """All that followed the first observation, with the replies in brackets."""
        replies = [*(turn.observation for turn in self.turns[1:]), self.last]
        pairs = zip(self.turns, replies, strict=True)
        return " ".join(f"{turn.action} [{reply}]" for turn, reply in pairs)


def exchange_in(row: Example) -> Exchange:
    """A chat's turns. Its reader has left out whatever follows the last."""
    messages = messages_of(row.source)
    messages += [{"role": "assistant", "content": text} for text in row.references[:1]]
    roles = [message["role"] for message in messages]
    if roles != ["user", "assistant"] * (len(roles) // 2):
        raise UsageError(
            "In a transcript the user, who is the game, and the assistant take turns, and "
            f"nobody else speaks. {shortened(row.source)!r} has the roles "
            f"{shortened(', '.join(roles))}."
        )
    texts = [message["content"] for message in messages]
    return [*zip(texts[::2], texts[1::2], strict=True)]
