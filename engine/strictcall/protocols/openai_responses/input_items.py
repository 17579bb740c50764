"""A page of a stored response's input, where each item has the fields that a request may omit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from strictcall.conversation import Json
from strictcall.errors import RequestError
from strictcall.protocols.common.wire import Wire, parsed


class Page(Wire):
    after: str = ""
    limit: int = Field(20, ge=1, le=100)
    order: Literal["asc", "desc"] = "desc"


def page_of(items: Sequence[Json], response_id: str, query: Mapping[str, str]) -> Json:
    page, key = parsed(Page, dict(query)), response_id.removeprefix("resp_")
    by_id: dict[str, Json] = {}
    for index, item in enumerate(items):
        given = item.get("id")
        is_usable = isinstance(given, str) and given and given not in by_id
        by_id[str(given) if is_usable else f"item_{key}_{index}"] = item
    ids = list(by_id) if page.order == "asc" else list(reversed(by_id))
    if page.after and page.after not in by_id:
        raise RequestError("'after' is the id of none of this response's input items", "after")
    rest = ids[ids.index(page.after) + 1 :] if page.after else ids
    shown = rest[: page.limit]
    return {
        "object": "list",
        "data": [_listed(by_id[item_id]) | {"id": item_id} for item_id in shown],
        "first_id": shown[0] if shown else "",
        "last_id": shown[-1] if shown else "",
        "has_more": len(rest) > len(shown),
    }


def _listed(item: Json) -> Json:
    given = {name: value for name, value in item.items() if value is not None}
    item = {"type": "message", "status": "completed"} | given
    if item["type"] != "message":
        return item
    content = item.get("content", [])
    parts = content if isinstance(content, list) else [content]
    return item | {"content": [_part(part, item.get("role")) for part in parts]}


def _part(given: Any, role: Any) -> Json:
    part: Json = given if isinstance(given, dict) else {"text": given}
    if part.get("type") == "input_image":
        return {"detail": "auto", "image_url": None} | part
    if not isinstance(part.get("text"), str):
        return part
    if role == "assistant":
        return {"annotations": [], "logprobs": []} | part | {"type": "output_text"}
    return part | {"type": "input_text"}
