"""What a Hugging Face tokenizer's chat template writes, and where a model's turn ends."""

from collections.abc import Sequence
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.data.conversations import Message

MARK = "\0"
"""A placeholder for a message's content, to find its place in the template. No data holds it."""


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


def reply_gap(inner: Any) -> str | None:
    """The white space that the template writes between its generation prompt and the reply.

    None if it writes more than that.
    """
    opening = rendered(inner, [user_message("a")])
    before = _turn(inner).partition(MARK)[0]
    gap = before.removeprefix(opening)
    return None if gap.strip() else gap


def _turn(inner: Any) -> str:
    messages = [user_message("a"), {"role": "assistant", "content": MARK}]
    return rendered(inner, messages, opens_reply=False)


def end_ids(inner: Any, declared: Sequence[int], is_chat: bool) -> list[int]:
    """The tokenizer's and the model's. The one with which the template ends a reply is first."""
    ids = [inner.eos_token_id, *declared]
    if is_chat:
        after = _turn(inner).partition(MARK)[2]
        written = inner(after, add_special_tokens=False)["input_ids"]
        ids = [id_ for id_ in written if id_ in ids][:1] + ids
    return list(dict.fromkeys(ids))
