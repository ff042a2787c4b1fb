"""What a Hugging Face tokenizer's chat template writes, and where a model's turn ends."""

from collections.abc import Sequence
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.data.conversations import Message

MARK = "\0"
"""Stands for a message's content, to find its place in the template. No data holds it."""


def user_message(content: str) -> Message:
    return {"role": "user", "content": content}


def rendered(inner: Any, messages: list[Message], opens_reply: bool = True) -> str:
    try:
        return inner.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=opens_reply
        )
    except Exception as error:  # A template raises Jinja's errors, and any that it names itself.
        roles = ", ".join(message["role"] for message in messages[:8])
        raise UsageError(
            f"The chat template refuses the messages ({roles}) that end in "
            f"{messages[-1]['content'][-80:]!r}: {error}"
        ) from error


def end_ids(inner: Any, declared: Sequence[int], is_chat: bool) -> list[int]:
    """The tokenizer's and the model's. The one with which the template ends a reply is first."""
    ids = [inner.eos_token_id, *declared]
    if is_chat:
        turn = [user_message("a"), {"role": "assistant", "content": MARK}]
        after = rendered(inner, turn, opens_reply=False).partition(MARK)[2]
        written = inner(after, add_special_tokens=False)["input_ids"]
        ids = [id_ for id_ in written if id_ in ids][:1] + ids
    return list(dict.fromkeys(ids))
