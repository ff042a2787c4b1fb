"""Records with a list of `messages`, whose last one may be the reference."""

from collections.abc import Mapping, Sequence
from typing import Any

from seqgym.data.conversations import is_chat, message_role
from seqgym.data.reading.columns import Columns, ignores_column
from seqgym.data.reading.names import role_of

MESSAGES, REPLY = "messages", "last message"
_OTHER_KEYS = ("conversations", "conversation")
_SHARE_GPT = {"human": "user", "gpt": "assistant"}


def with_messages(record: Mapping[str, Any], columns: Columns) -> Mapping[str, Any]:
    """The record with its chat under `messages`, in the form that templates take."""
    unless_named = () if columns.wanted else _OTHER_KEYS
    for key in (MESSAGES,) if MESSAGES in record else unless_named:
        turns = record.get(key)
        if isinstance(turns, list | tuple) and is_chat(messages := list(map(_message, turns))):
            return {name: v for name, v in record.items() if name != key} | {MESSAGES: messages}
    return record


def _message(turn: Any) -> Any:
    """From ShareGPT's `from` and `value`, or from content in parts that are all text."""
    if not isinstance(turn, Mapping):
        return turn
    if isinstance(role := turn.get("from"), str) and "role" not in turn:
        return {"role": _SHARE_GPT.get(role, role), "content": turn.get("value")}
    if isinstance(parts := turn.get("content"), list | tuple):
        texts = [part.get("text") if isinstance(part, Mapping) else None for part in parts]
        if all(isinstance(text, str) for text in texts):
            return {**turn, "content": "\n".join(map(str, texts))}
    return turn


def without_reply(record: Mapping[str, Any], columns: Columns) -> Mapping[str, Any]:
    """The record with the assistant's last message moved from the source to a key of its own.

    Where it is the reference, it need not be the last of all, and what follows it is left out.
    """
    if not is_chat(messages := record.get(MESSAGES)):
        return record
    earliest = 0 if REPLY in columns.wanted else len(messages) - 1
    replies = [
        n for n in range(earliest, len(messages)) if message_role(messages[n]) == "assistant"
    ]
    end = max(replies, default=len(messages))
    return {**record, MESSAGES: messages[:end] or None, REPLY: messages[end : end + 1] or None}


def chat_columns(sample: Sequence[Mapping[str, Any]], columns: Columns) -> Columns | None:
    """The keys to read if the user named none, and the first record is a chat."""
    names = list(sample[0])
    if columns.wanted or not is_chat(sample[0].get(MESSAGES)) or ignores_column(names, MESSAGES):
        return None
    targets = [name for name in names if role_of(name) == "target"]
    if 2 * sum(bool(without_reply(each, columns).get(REPLY)) for each in sample) >= len(sample):
        targets = [REPLY]
    return columns.naming(MESSAGES, targets if columns.has_targets and targets else None)
