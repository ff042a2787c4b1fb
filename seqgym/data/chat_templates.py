"""What a Hugging Face tokenizer's chat template writes, and where a model's turn ends."""

import re
from collections.abc import Sequence
from contextlib import suppress
from os.path import commonprefix
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.data.conversations import Conversation, Message

MARK = "\0"
"""A placeholder for a message's content, to find its place in the template. No data holds it."""
_REPLY = f"{MARK}reply{MARK}"
_WRITTEN: set[tuple] = set()
"""The templates and the shapes of chats that `require_written` has passed."""


def user_message(content: str) -> Message:
    return {"role": "user", "content": content}


def messages_of(source: str) -> list[Message]:
    """Copies of them. Plain text is one message from the user."""
    given = source.messages if isinstance(source, Conversation) else [user_message(source)]
    return [dict(message) for message in given]


def rendered(inner: Any, messages: list[Message], tools: Sequence[Any] = (), **ending: bool) -> str:
    try:
        return inner.apply_chat_template(messages, [*tools] or None, tokenize=False, **ending)
    except Exception as error:  # A template raises Jinja's errors, and any that it names itself.
        roles = ", ".join(message["role"] for message in messages[:8])
        raise UsageError(
            f"The chat template refuses the messages ({roles}) that end in "
            f"{messages[-1]['content'][-80:]!r}: {error}"
        ) from error


def before_reply(
    inner: Any, messages: list[Message], tools: Sequence[Any] = (), start: str | None = None
) -> tuple[str, str | None]:
    """The prompt, and the white space that follows it in a whole chat, if only that does.

    With a `start`, the whole chat is cut where the reply begins: at that tag, if the template
    writes it before a reply, and otherwise at the content. Without, it is the generation prompt.
    So it is where a reply would change the turns before it, as by dropping their system message.
    """
    asked = rendered(inner, messages, tools, add_generation_prompt=True)
    whole = rendered(inner, [*messages, _reply(_REPLY)], tools)
    before, found, _ = whole.rpartition(_REPLY)
    turns = asked if start is None else rendered(inner, messages, tools)
    if start and before.count(start) > turns.count(start):
        before = before.rpartition(start)[0]
    if found and before.startswith(asked) and not before[len(asked) :].strip():
        return asked, before[len(asked) :]
    history = commonprefix([asked, turns]).rstrip()  # noqa: RUF071 (They are no paths.)
    if start is None or not (found and before.startswith(history)):
        return asked, None
    prompt = before.rstrip(" ")  # Most vocabularies attach a space to the next word.
    return prompt, before[len(prompt) :]


def reply_start(inner: Any, references: Sequence[str]) -> str:
    """The tag that the template writes before a plain reply, if the references open it."""
    opening = _turn(inner).partition(_REPLY)[0].rpartition(MARK)[2]
    for tag in re.findall(r"<[^<>\s]+>|\[[^][\s]+\]", opening):
        opener = tag.replace("/", "", 1)  # Some templates write only the end of an empty thought.
        if 0 < (count := sum(text.startswith(opener) for text in references)) < len(references):
            raise UsageError(
                f"{count:,} of {len(references):,} references begin with {opener}, and the chat "
                f"template writes {tag} before the others, so no one prompt fits them all. Begin "
                f"every reference with {opener}, or none."
            )
        if count:
            return tag
    return ""


def trims_replies(inner: Any) -> bool:
    return "\t" + _REPLY not in rendered(inner, [user_message("a"), _reply("\t" + _REPLY)])


def turn_marks(inner: Any) -> str:
    """What the template writes around turns that are over, and to ask for the next."""
    chat, written = [user_message("a"), _reply("b"), user_message("c")], ""
    for messages in (chat[:1], chat[:2], chat, [{"role": "system", "content": "d"}, *chat]):
        with suppress(UsageError):
            written += rendered(inner, messages, add_generation_prompt=len(messages) != 2)
    return written


def require_written(inner: Any, messages: list[Message], tools: Sequence[Any]) -> None:
    """Refuse a chat of which the template would leave out a message, a call or the tools."""
    shape = [
        (each["role"], bool(each["content"]), bool(each.get("tool_calls"))) for each in messages
    ]
    if (key := (str(inner.chat_template), bool(tools), *shape)) in _WRITTEN:
        return
    marked = [
        message | {"content": f"(message {place})" * bool(message["content"])}
        for place, message in enumerate(messages)
    ]

    def written(messages: list[Message], tools: Sequence[Any]) -> str:
        is_open = messages[-1]["role"] != "assistant"
        return rendered(inner, messages, tools, add_generation_prompt=is_open)

    whole = written(marked, tools)
    lost = [f"the role {each['role']!r}" for each in marked if each["content"] not in whole]
    if tools and whole == written(marked, ()):
        lost.append("the row's tools")
    bare = [{k: v for k, v in each.items() if k != "tool_calls"} for each in marked]
    if any(has_calls for *_, has_calls in shape) and whole == written(bare, tools):
        lost.append("tool_calls")
    if lost:
        raise UsageError(
            f"The chat template leaves out {' and '.join(dict.fromkeys(lost))}, so the model would "
            f"not read all of the chat that ends in {messages[-1]['content'][-80:]!r}. Give the "
            "data the roles and keys that the template writes, or use another model."
        )
    _WRITTEN.add(key)


def _reply(content: str) -> Message:
    return {"role": "assistant", "content": content}


def _turn(inner: Any) -> str:
    return rendered(inner, [user_message(MARK), _reply(_REPLY)])


def end_ids(inner: Any, declared: Sequence[int], is_chat: bool) -> list[int]:
    """The tokenizer's and the model's. The one with which the template ends a reply is first."""
    ids = [inner.eos_token_id, *declared]
    if is_chat:
        after = _turn(inner).partition(_REPLY)[2]
        written = inner(after, add_special_tokens=False)["input_ids"]
        ids = [id_ for id_ in written if id_ in ids][:1] + ids
    return list(dict.fromkeys(ids))
