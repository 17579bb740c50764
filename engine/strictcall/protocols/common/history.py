"""Builds a conversation's messages, so that every protocol gives the same ones."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from strictcall.conversation import (
    Content,
    Media,
    Message,
    ToolCall,
    content_of,
    parts_of,
    prefixed,
    result_content,
)
from strictcall.media.embedded import lifted
from strictcall.protocols.common.parts import Part, Parts, Thought


@dataclass
class _AssistantTurn:
    asked: list[int]  # the users' messages that it answers
    said: list[str | Media] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)


class _OpenCalls:
    """The ids of one turn's calls that have no result yet, in order."""

    def __init__(self) -> None:
        self._all: deque[str] = deque()
        self._made_up: deque[str] = deque()
        self._by_name: defaultdict[str, deque[str]] = defaultdict(deque)
        self._answered: set[str] = set()

    def add(self, call: ToolCall, is_made_up: bool) -> None:
        self._all.append(call.id)
        self._by_name[call.name].append(call.id)
        if is_made_up:
            self._made_up.append(call.id)

    def close(self, call_id: str) -> None:
        self._answered.add(call_id)

    def first(self, name: str, has_id: bool) -> str | None:
        """The call for a result whose id, if it has one, is no call's."""
        ids = self._by_name[name] if name else self._made_up if has_id else self._all
        while ids and ids[0] in self._answered:
            ids.popleft()
        return ids[0] if ids else None


class History:
    """The messages so far. It joins the pieces of an assistant's turn, and finds each result's
    call. Clients trim histories and lose ids, so nothing is refused for that."""

    def __init__(self, joint: str = "\n") -> None:
        """`joint` stands between the pieces of one assistant turn."""
        self._entries: list[Message | _AssistantTurn] = []
        self._kept = 0  # entries that `forget` need not go through again
        self._joint = joint
        self._unanswered: list[int] = []  # users' messages whose media the model has to read
        self._call_ids: set[str] = set()
        self._open = _OpenCalls()  # of the newest turn that has calls
        self._is_after_result = False  # the model has said nothing since
        self._files: dict[bytes, bytes] = {}  # so that one that recurs takes memory once

    def system(self, parts: Parts, found: Sequence[str] = ()) -> None:
        self._entries.append(Message("system", self._content(parts), found_tools=found))

    def user(self, parts: Parts) -> None:
        # Where a result can hold only text, clients put a tool's screenshot in the next message.
        if not self._is_after_result:
            self._unanswered.append(len(self._entries))
        self._entries.append(Message("user", self._content(parts)))

    def assistant(
        self,
        parts: Parts = (),
        reasoning: str = "",
        calls: Iterable[ToolCall] = (),
        is_new: bool = False,
    ) -> None:
        """Adds to the assistant's turn, if that is the last entry. A call's id may be empty."""
        turn = self._entries[-1] if self._entries else None
        if is_new or not isinstance(turn, _AssistantTurn):
            self._entries.append(turn := _AssistantTurn(self._unanswered))
        self._unanswered = []
        thoughts = "\n".join(part.text for part in parts if isinstance(part, Thought))
        said = self._content([part for part in parts if not isinstance(part, Thought)])
        turn.said += filter(None, parts_of(said))
        # Some clients keep the same reasoning in a field and in a part.
        turn.reasoning += filter(None, dict.fromkeys([reasoning, thoughts]))
        for given in calls:
            if not turn.calls:
                self._open = _OpenCalls()
            call = given if given.id else replace(given, id=f"(call {len(self._call_ids)})")
            turn.calls.append(call)
            self._call_ids.add(call.id)
            self._open.add(call, is_made_up=not given.id)
        self._is_after_result = self._is_after_result and not (turn.said or turn.calls)

    def forget(self) -> None:
        """All but the system messages."""
        kept, rest = self._kept, self._entries[self._kept :]
        self._entries[kept:] = [e for e in rest if isinstance(e, Message) and e.role == "system"]
        self._kept, self._unanswered = len(self._entries), []
        self._call_ids, self._open, self._is_after_result = set(), _OpenCalls(), False

    def excuse_media(self) -> None:
        """No media so far is the newest question's, so none of it can have the request refused."""
        self._unanswered = []
        if self._entries and isinstance(last := self._entries[-1], _AssistantTurn):
            last.asked = []

    def has_call(self, call_id: str) -> bool:
        return call_id in self._call_ids

    def result(
        self,
        call_id: str | None,
        parts: Parts,
        *,
        is_error: bool = False,
        found: Sequence[str] = (),
        name: str | None = None,
        at: str = "",
    ) -> None:
        """Without a known id, it answers the first open call, of the tool `name` if that is given.
        A result that answers no call is shown as text, since templates would refuse or hide it.
        `at` is its field, by which a file inside its text is named."""
        self._is_after_result = True
        shown = lifted(list(map(self._shown, parts)), at)
        content = result_content(self._content(shown), is_error)
        if call_id not in self._call_ids:
            call_id = self._open.first(name or "", has_id=bool(call_id))
        if call_id is None:
            source = f"an earlier call to {name}" if name else "an earlier tool call"
            content = prefixed(f"Result of {source}:\n", content)
            self._entries.append(Message("user", content, found_tools=found))
        else:
            self._open.close(call_id)
            self._entries.append(Message("tool", content, tool_call_id=call_id, found_tools=found))

    def messages(self, may_be_prefilled: bool = False) -> list[Message]:
        """A prefill, which `without_prefill` then takes, leaves its question unanswered."""
        messages = [
            entry
            if isinstance(entry, Message)
            else Message(
                "assistant",
                content_of(entry.said, self._joint),
                tool_calls=entry.calls,
                reasoning=self._joint.join(entry.reasoning),
            )
            for entry in self._entries
        ]
        unanswered, last = self._unanswered, self._entries[-1] if self._entries else None
        if may_be_prefilled and isinstance(last, _AssistantTurn) and not last.calls:
            unanswered = last.asked
        for index in unanswered:
            messages[index] = _with_needed_media(messages[index])
        return messages

    def _content(self, parts: Parts) -> Content:
        if len(parts) == 1 and isinstance(parts[0], str):
            return parts[0]
        return content_of(map(self._shown, parts))

    def _shown(self, part: Part) -> str | Media:
        if isinstance(part, Media):
            data = self._files.setdefault(part.data, part.data)
            return replace(part, data=data, is_optional=True)
        return part.text if isinstance(part, Thought) else part


def _with_needed_media(message: Message) -> Message:
    if not message.media:
        return message
    parts = (p if isinstance(p, str) else replace(p, is_optional=False) for p in message.content)
    return replace(message, content=tuple(parts))


def without_prefill(messages: Sequence[Message]) -> tuple[Sequence[Message], str]:
    """Takes a last message of the assistant's that has no calls as the start of the reply."""
    if messages and messages[-1].role == "assistant" and not messages[-1].tool_calls:
        return messages[:-1], messages[-1].as_prefill()
    return messages, ""
