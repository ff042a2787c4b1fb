"""Records with a list of `messages`, whose last one may be the reference."""

from collections.abc import Mapping
from typing import Any

from seqgym.data.conversations import is_chat, speaker
from seqgym.data.reading.columns import Columns, passes_over
from seqgym.data.reading.names import role_of

MESSAGES, REPLY = "messages", "last message"


def without_reply(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """The record with the assistant's last message moved from the source to a key of its own."""
    if not is_chat(messages := record.get(MESSAGES)):
        return record
    has_reply = speaker(messages[-1]) == "assistant"
    kept = messages[: len(messages) - has_reply]
    return {**record, MESSAGES: kept or None, REPLY: messages[len(kept) :] or None}


def chat_columns(first: Mapping[str, Any], columns: Columns) -> Columns | None:
    """The keys to read if the user named none, and the first record is a chat."""
    names = list(first)
    if columns.wanted or not is_chat(first.get(MESSAGES)) or passes_over(names, MESSAGES):
        return None
    targets = [name for name in names if role_of(name) == "target"]
    if without_reply(first)[REPLY]:
        targets = [REPLY]
    return columns.naming(MESSAGES, targets if columns.has_targets and targets else None)
