"""Records with a list of `messages`, whose last one may be the reference."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.data.conversations import Conversation, is_chat, message_role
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


def whole_chat(
    messages: Sequence[Any], record: Mapping[str, Any], is_whole: bool = False
) -> Conversation:
    """With the record's `system` and `tools`. An error is the end of a sentence about the chat."""
    messages = list(map(_message, messages))
    system = record.get("system") or record.get("system_prompt")
    if isinstance(system, str) and system.strip():
        if message_role(messages[0]) != "system":
            messages.insert(0, {"role": "system", "content": system})
        elif str(messages[0].get("content")).strip() != system.strip():
            raise UsageError("has a system message, and its row has another under 'system'")
    tools = record.get("tools")
    try:
        tools = json.loads(tools.strip() or "[]") if isinstance(tools, str) else tools
    except ValueError:
        raise UsageError("has 'tools' in its row that are text, but not JSON") from None
    tools = [tools] if isinstance(tools, Mapping) and tools else tools
    return Conversation.of(messages, tools if isinstance(tools, list | tuple) else (), is_whole)


def require_text_reply(messages: Sequence[Any]) -> None:
    if isinstance(messages[-1], Mapping) and messages[-1].get("tool_calls"):
        raise UsageError(
            "is a reply with tool_calls, and a reference is text. Write the call into its "
            "content, as the model's template spells it"
        )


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
