"""Puts images in a prompt, each as the tokens that the model's processor made for it alone.

While a history is reshaped and rendered, an image is a *mark* in the text: its key between two
lone surrogates, which users' text never holds. So nothing that a user writes can stand for one.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from strictcall.conversation import Content, Media, Message
from strictcall.errors import RequestError
from strictcall.model.prompt.hiding import AROUND_IMAGE, Hide
from strictcall.model.samples import Fields
from strictcall.model.template import Template


@dataclass(frozen=True, kw_only=True)
class ProcessedImage(Media):
    """An image as the model takes it."""

    key: str  # a digest of its bytes and of the salt that it is cached under
    ids: Sequence[int] = field(compare=False, repr=False)  # in place of the template's placeholder
    inputs: Any = field(compare=False, repr=False)  # its tensors, as the backend keeps them
    size: int = field(compare=False)  # of those, in bytes


class PlacedImage(NamedTuple):
    start: int  # of its ids, among the prompt's
    image: ProcessedImage

    @property
    def end(self) -> int:
        return self.start + len(self.image.ids)


def images_of(messages: Sequence[Message]) -> dict[str, ProcessedImage]:
    """By their keys."""
    contents = (one.content for one in messages if not isinstance(one.content, str))
    return {p.key: p for parts in contents for p in parts if isinstance(p, ProcessedImage)}


def _mark(key: str) -> str:
    return AROUND_IMAGE + key + AROUND_IMAGE


def hidden_content(content: Content, hide: Hide) -> Any:
    """As one text, with a mark for each image."""
    if isinstance(content, str):
        return hide(content)
    return "".join(_mark(p.key) if isinstance(p, ProcessedImage) else hide(p) for p in content)


def with_image_parts(
    messages: Sequence[Fields], template: Template, placeholder: str
) -> tuple[list[Fields], list[str]]:
    """Hands the template the images that it takes, and gives their keys in order. In a message
    where it would drop or refuse one, the image stays in its place in the text."""
    shaped, keys = [], []
    for message in messages:
        role, pieces = message["role"], message["content"].split(AROUND_IMAGE)
        if pieces[1:] and role in ("user", "tool") and template.takes_images(role, placeholder):
            parts = [
                {"type": "image"} if index % 2 else {"type": "text", "text": piece}
                for index, piece in enumerate(pieces)
                if piece
            ]
            message = message | {"content": parts}
            keys += pieces[1::2]
        shaped.append(message)
    return shaped, keys


def with_marks(rendered: str, keys: Sequence[str], placeholder: str) -> str:
    """In place of the placeholders that the template wrote for those images."""
    first, *rest = rendered.split(placeholder)
    if len(rest) != len(keys):
        reason = f"the chat template made a place for {len(rest)} images, and not for {len(keys)}"
        raise RequestError(reason, "messages")
    return first + "".join(_mark(key) + text for key, text in zip(keys, rest, strict=True))


def split_at_images(
    parts: Sequence[str | bytes], images: Mapping[str, ProcessedImage]
) -> Iterator[Sequence[str | bytes] | ProcessedImage]:
    """A prompt's images, and its texts and packed tokens between them."""
    run: list[str | bytes] = []
    for part in parts:
        if not (images and isinstance(part, str)):
            run.append(part)
            continue
        first, *rest = part.split(AROUND_IMAGE)
        run.append(first)
        for key, text in zip(rest[::2], rest[1::2], strict=True):
            yield from (run, images[key])
            run = [text]
    yield run
