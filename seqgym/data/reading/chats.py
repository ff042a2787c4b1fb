"""Records with a list of `messages`, whose last one may be the reference."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.data.chat_templates import messages_of, user_message
from seqgym.data.conversations import Conversation, is_chat, message_role
from seqgym.data.examples import untrimmed
from seqgym.data.reading.columns import Columns, ignores_column
from seqgym.data.reading.names import fold, role_of

MESSAGES, REPLY = "messages", "last message"
_OTHER_KEYS = ("conversations", "conversation")
_SHARE_GPT = {"human": "user", "gpt": "assistant"}
_UNREAD = ("functions", "documents", "chat_template_kwargs")
CONTEXT = ("system", "system_prompt", "tools", *_UNREAD)
"""The keys of a row that are meant for a chat template."""
_NOT_TEXT = ("tool_calls", "function_call", "reasoning_content", "reasoning", "thinking")


def with_messages(record: Mapping[str, Any], columns: Columns) -> Mapping[str, Any]:
    """The record with its chat under `messages`, in the form that templates take."""
    unless_named = () if columns.wanted else _OTHER_KEYS
    for key in (MESSAGES,) if MESSAGES in record else unless_named:
        turns = record.get(key)
        if isinstance(turns, list | tuple) and is_chat(messages := list(map(_message, turns))):
            if columns.rules.whole_chats:  # ShareGPT's turns have other keys too, such as `weight`.
                messages = [_message(turn, keeps_rest=True) for turn in turns]
            return {name: v for name, v in record.items() if name != key} | {MESSAGES: messages}
    return record


def _message(turn: Any, keeps_rest: bool = False) -> Any:
    """From ShareGPT's `from` and `value`, or from content in parts that are all text."""
    if not isinstance(turn, Mapping):
        return turn
    if isinstance(role := turn.get("from"), str) and "role" not in turn:
        rest = {key: v for key, v in turn.items() if keeps_rest and key not in ("from", "value")}
        return rest | {"role": _SHARE_GPT.get(role, role), "content": turn.get("value")}
    if isinstance(parts := turn.get("content"), list | tuple):
        texts = [part.get("text") if isinstance(part, Mapping) else None for part in parts]
        if all(isinstance(text, str) for text in texts):
            return {**turn, "content": "\n".join(map(str, texts))}
    return turn


def whole_chat(
    messages: Sequence[Any], record: Mapping[str, Any], is_whole: bool = False
) -> Conversation:
    """With the record's `system` and `tools`. An error is the end of a sentence about the chat."""
    messages, context = list(map(_message, messages)), _context(record)
    if unread := [key for key in _UNREAD if key in context]:
        raise UsageError(
            f"has {unread[0]!r} in its row, which the model would not read. Write that into the "
            "messages or 'tools', or rename the key if only a reward needs it"
        )
    if system := context.get("system") or context.get("system_prompt"):
        system = _message({"role": "system", "content": system})
        if message_role(messages[0]) != "system":
            messages.insert(0, system)
        elif _content(messages[0]) != _content(system):
            raise UsageError("has a system message, and its row has another under 'system'")
    tools = context.get("tools")
    try:
        tools = json.loads(tools) if isinstance(tools, str) else tools
    except ValueError:
        raise UsageError("has 'tools' in its row that are text, but not JSON") from None
    tools = [tools] if isinstance(tools, Mapping) and tools else tools
    return Conversation.of(messages, tools if isinstance(tools, list | tuple) else (), is_whole)


def with_context(prompt: str, record: Mapping[str, Any]) -> str:
    """A plain prompt as a chat, if the rest of its row has anything for a template."""
    if not ((context := _context(record)) and prompt.strip()):
        return prompt
    chat = whole_chat([user_message(untrimmed(prompt))], context)
    chat.plain = str(prompt)
    return chat


def _context(record: Mapping[str, Any]) -> dict[str, Any]:
    """Without what is blank, as None and pandas' NaN are."""
    return {
        fold(key): value
        for key, value in record.items()
        if isinstance(value, str | list | tuple | Mapping)
        and fold(key) in CONTEXT
        and (value.strip() if isinstance(value, str) else value)
    }


def _content(message: Any) -> str:
    return str(_message(message).get("content")).strip() if isinstance(message, Mapping) else ""


def require_text_reply(messages: Sequence[Any], source: str) -> None:
    """Only the last one's content is the reference, so the others must repeat the source."""
    *earlier, reply = messages
    if {*map(_content, earlier)} - {"", *map(_content, messages_of(source))}:
        raise UsageError("has several turns, and a reference is one. Move the others to the prompt")
    reply = reply if isinstance(reply, Mapping) else {}
    if reply.get("weight") == 0:
        raise UsageError("has the weight 0, and a rejected reply is no reference. Remove that turn")
    if keys := [key for key in _NOT_TEXT if reply.get(key)]:
        raise UsageError(
            f"is a reply with {keys[0]}, and a reference is text. Write that into its content, as "
            "the model's template spells it"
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
