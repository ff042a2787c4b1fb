"""Sources that are chats: lists of messages, each with a `role` and a `content`."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeGuard

from seqgym.core.errors import UsageError

Message = dict[str, Any]


class Conversation(str):
    """A source that keeps its `messages` for a chat template, and is text to all other code.

    The text of a user's single message is its content. Otherwise each message is `role: content`.
    """

    messages: tuple[Message, ...]
    tools: Sequence[Any] = ()
    is_prefilled: bool = False
    """Whether its last message is the beginning of the reply."""
    plain: str | None = None
    """The prompt, if its row had it as text, beside a system message or tools."""

    @classmethod
    def of(
        cls, given: Sequence[Any], tools: Sequence[Any] | None = None, is_whole: bool = False
    ) -> Self:
        """An error's message is the end of a sentence about the value.

        With `tools`, even none, the text has them and each call. A chat that `is_whole` leaves
        no turn open.
        """
        messages = tuple(map(_checked, given))
        lines = [f"tools: {_json(tools)}"] if tools else []
        for message in messages:
            lines.append(f"{message['role']}: {message['content']}")
            if tools is not None and message.get("tool_calls"):
                lines.append(f"tool_calls: {_json(message['tool_calls'])}")
        is_plain = len(lines) == 1 and messages[0]["role"] == "user"
        text = messages[0]["content"] if is_plain else "\n".join(lines)
        conversation = cls(unicodedata.normalize("NFC", text).strip())
        conversation.messages, conversation.tools = messages, tools or ()
        conversation.is_prefilled = messages[-1]["role"] == "assistant" and not is_whole
        return conversation


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=lambda each: getattr(each, "__name__", ""))


def is_chat(value: Any) -> TypeGuard[Sequence[Any]]:
    """Whether a value of a row is a list of messages."""
    is_list = isinstance(value, list | tuple) and len(value) > 0
    return is_list and isinstance(value[0], Mapping) and "role" in value[0]


def message_role(message: Any) -> str:
    """Its role as templates name it, or "" if it has none."""
    role = message.get("role") if isinstance(message, Mapping) else None
    return role.strip().lower() if isinstance(role, str) else ""


def _checked(message: Any) -> Message:
    if not message_role(message):
        raise UsageError("must hold only messages, each with a role and a content")
    if message.get("tool_calls") and message.get("content") is None:
        message = {**message, "content": ""}
    if not isinstance(content := message.get("content"), str):
        raise UsageError(f"has a message whose content is {type(content).__name__}, and not text")
    return {**message, "role": message_role(message)}
