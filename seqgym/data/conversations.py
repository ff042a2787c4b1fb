"""Sources that are chats: lists of messages, each with a `role` and a `content`."""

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

    @classmethod
    def of(cls, given: Sequence[Any]) -> Self:
        """An error's message is the end of a sentence about the value."""
        messages = tuple(map(_checked, given))
        if [message["role"] for message in messages] == ["user"]:
            text = messages[0]["content"]
        else:
            text = "\n".join(f"{message['role']}: {message['content']}" for message in messages)
        conversation = cls(unicodedata.normalize("NFC", text).strip())
        conversation.messages = messages
        return conversation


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
    if not isinstance(content := message.get("content"), str):
        raise UsageError(f"has a message whose content is {type(content).__name__}, and not text")
    return {**message, "role": message_role(message)}
