"""The typed events that tell of a response and its items, as they grow or once they are whole."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

from strictcall.conversation import Json
from strictcall.protocols.openai_responses import hosted
from strictcall.protocols.openai_responses.echo import as_open_responses
from strictcall.protocols.openai_responses.fixed_tools import CALL_ITEMS
from strictcall_grammars.schema import INPUT

# For each kind of call that grows: its events' stem, and the field that grows.
GROWING_CALLS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", INPUT),
}


class Stream:
    """Numbers the events of one response."""

    def __init__(self, is_openai_sdk: bool, has_summary: bool) -> None:
        self._is_openai_sdk, self._has_summary = is_openai_sdk, has_summary
        self._numbers = count()
        self._index = -1  # of the newest item, where one that is left out counts too

    def shown(self, response: Json) -> Json:
        return response if self._is_openai_sdk else as_open_responses(response)

    def event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def beginning(self, response: Json) -> Iterator[Json]:
        yield self.event("created", response=self.shown(response))
        yield self.keep_alive(response, None)

    def keep_alive(self, response: Json, growing: Json | None) -> Json:
        """An event of the specification that changes nothing. A client may replace its copy of the
        response with the event's, which would lose an item that is still growing."""
        if growing is None:
            return self.event("in_progress", response=self.shown(response))
        return self.delta(growing, "") | ({"logprobs": []} if growing["type"] == "message" else {})

    def ending(self, response: Json) -> Json:
        return self.event(response["status"], response=self.shown(response))

    def replay(self, response: Json) -> Iterator[Json]:
        ends = dict.fromkeys(["error", "incomplete_details", "usage", "completed_at"])
        yield from self.beginning(response | ends | {"status": "in_progress", "output": []})
        for item in response["output"]:
            yield from self.whole(item)
        yield self.ending(response)

    def whole(self, item: Json) -> Iterator[Json]:
        kind, begun = item["type"], item | {"status": "in_progress"}
        if kind in GROWING_CALLS:
            field = GROWING_CALLS[kind][1]
            yield from (self.added(begun | {field: ""}), self.delta(item, item[field]))
            yield from self.closing(item)
            return
        if kind in ("message", "reasoning"):
            (part,) = item["content"]
            yield self.added(
                begun | {"content": []} | ({"summary": []} if "summary" in item else {})
            )
            if part["type"] == "refusal":
                yield from self.refusal(item, 0)
                return
            logprobs = {"logprobs": part["logprobs"]} if kind == "message" else {}
            yield from (self.part_added(item), self.delta(item, part["text"]) | logprobs)
            yield from self.closing(item)
            return
        if kind == "mcp_list_tools":
            yield self.added(item | {"tools": []})
            yield from (self._about(item, f"{kind}.{s}") for s in ("in_progress", "completed"))
        elif kind == "mcp_call":
            known = {k: v for k, v in begun.items() if k not in ("output", "error")}
            yield self.added(known | {"arguments": ""})
            yield self._about(item, "mcp_call.in_progress")
            yield self._about(item, "mcp_call_arguments.delta", delta=item["arguments"])
            yield self._about(item, "mcp_call_arguments.done", arguments=item["arguments"])
            yield self._about(item, f"mcp_call.{item['status']}")
        elif kind in (hosted.SEARCH_CALL, hosted.CODE_CALL):
            yield self.added(hosted.as_begun(item))
            yield from (self._about(item, step, **more) for step, more in hosted.steps(item))
        elif kind == "shell_call":
            yield self.added(begun | {"action": item["action"] | {"commands": []}})
            yield from self._commands(item["action"]["commands"])
        else:
            yield self.added(begun if kind in CALL_ITEMS.values() else item)
        yield self._done(item)

    def added(self, item: Json) -> Json:
        self._index += 1
        return self.event("output_item.added", output_index=self._index, item=item)

    def part_added(self, item: Json) -> Json:
        stem, part = self._part(item, "", [])
        return self._about(item, f"{stem}.added", part=part)

    def delta(self, item: Json, text: str) -> Json:
        return self._about(item, f"{self._stem(item)}.delta", delta=text)

    def closing(self, item: Json) -> Iterator[Json]:
        """Of an item that has grown, as it now stands."""
        done = f"{self._stem(item)}.done"
        if item["type"] in GROWING_CALLS:
            field = GROWING_CALLS[item["type"]][1]
            yield self._about(item, done, name=item["name"], **{field: item[field]})
        else:
            (content,) = item["content"]
            said = {name: content[name] for name in ("text", "logprobs") if name in content}
            stem, part = self._part(item, content["text"], content.get("logprobs", []))
            for index, note in enumerate(content.get("annotations", ())):
                part["annotations"].append(note)
                fields = {"annotation_index": index, "annotation": note}
                yield self._about(item, "output_text.annotation.added", **fields)
            yield self._about(item, done, **said)
            yield self._about(item, f"{stem}.done", part=part)
        yield self._done(item)

    def refusal(self, item: Json, place: int) -> Iterator[Json]:
        """The end of a message that has been added, as its part at `place`."""
        (part,) = item["content"]
        for kind, fields in (
            ("content_part.added", {"part": part | {"refusal": ""}}),
            ("refusal.delta", {"delta": part["refusal"]}),
            ("refusal.done", {"refusal": part["refusal"]}),
            ("content_part.done", {"part": part}),
        ):
            yield self._about(item, kind, content_index=place, **fields)
        yield self._done(item)

    def _commands(self, commands: Any) -> Iterator[Json]:
        for index, command in enumerate(commands if isinstance(commands, list) else ()):
            place = {"output_index": self._index, "command_index": index}
            yield self.event("shell_call_command.added", command="", **place)
            yield self.event("shell_call_command.delta", delta=command, **place)
            yield self.event("shell_call_command.done", command=command, **place)

    def _is_summary(self, item: Json) -> bool:
        return self._has_summary and item["type"] == "reasoning"

    def _stem(self, item: Json) -> str:
        if item["type"] != "reasoning":
            return "output_text" if item["type"] == "message" else GROWING_CALLS[item["type"]][0]
        if self._has_summary:
            return "reasoning_summary_text"
        return "reasoning_text" if self._is_openai_sdk else "reasoning"

    def _part(self, item: Json, text: str, logprobs: list[Json]) -> tuple[str, Json]:
        """With its events' stem."""
        if self._is_summary(item):
            return "reasoning_summary_part", summary_part(text)
        return "content_part", content_part(item, text, logprobs)

    def _about(self, item: Json, kind: str, **fields: Any) -> Json:
        name = "summary_index" if self._is_summary(item) else "content_index"
        place = {name: 0} if "content" in item else {}
        return self.event(kind, item_id=item["id"], output_index=self._index, **place | fields)

    def _done(self, item: Json) -> Json:
        return self.event("output_item.done", output_index=self._index, item=item)


def content_part(item: Json, text: str, logprobs: list[Json]) -> Json:
    if item["type"] == "reasoning":
        return {"type": "reasoning_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}


def summary_part(text: str) -> Json:
    return {"type": "summary_text", "text": text}
