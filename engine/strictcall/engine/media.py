"""Turns a conversation's media into what the model can read: images, a PDF's pages, or a note."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from threading import BoundedSemaphore, Lock
from typing import NamedTuple

from cachetools import LRUCache

from strictcall.backends.base import Backend, Vision
from strictcall.conversation import ONLY_TEXT, Conversation, Media, content_of, media_note
from strictcall.errors import (
    ContextLengthError,
    RequestError,
    TooManyImagesError,
    UnreadableError,
)
from strictcall.media.pdf import is_pdf, read_pdf
from strictcall.media.pixels import decode_image
from strictcall.media.urls import fetch
from strictcall.model.loading import Loading
from strictcall.model.prompt.cache import salt_digest
from strictcall.model.prompt.images import ProcessedImage

MOST_SHOWN_PAGES = 100  # of one PDF
_SHOWN_PAGES_SHARE = 0.5  # of the context
MOST_SECONDS = 120  # for one conversation's files
_AT_ONCE = 4  # of each kind, since a decoded photo takes hundreds of MB
_ENTRY_BYTES = 1000
_TEXT_AND_IMAGES = "this model reads only text, and images that the request itself holds"


class _Read(NamedTuple):
    """What the model gets of one file."""

    parts: Sequence[str | ProcessedImage] = ()
    fault: str = ""  # why it gets nothing, or a PDF's text without its pages' images

    @property
    def images(self) -> list[ProcessedImage]:
        return [part for part in self.parts if isinstance(part, ProcessedImage)]

    def size(self) -> int:
        sizes = (4 * len(part) if isinstance(part, str) else part.size for part in self.parts)
        return _ENTRY_BYTES + sum(sizes)


class MediaReader:
    """A file is read once, and found again only under the same salt. Threads may share it."""

    def __init__(self, backend: Backend, loading: Loading) -> None:
        self._backend, self._most_images = backend, loading.most_images
        self._hosts = loading.allowed_media_domains or []
        room = int(loading.mm_processor_cache_gb * 2**30)
        self._known: LRUCache[str, _Read] = LRUCache(room, _Read.size)
        self._lock = Lock()
        # Apart, so that no screenshot waits for long documents.
        self._image_turns, self._pdf_turns = BoundedSemaphore(_AT_ONCE), BoundedSemaphore(_AT_ONCE)

    def read(
        self, conversation: Conversation, most_tokens: int
    ) -> tuple[Conversation, list[Media]]:
        """With only texts and processed images in it, and what was left out. Raises
        `ContextLengthError` as soon as its images alone have more than `most_tokens`."""
        messages = list(conversation.messages)
        places = [n for n, message in enumerate(messages) if not isinstance(message.content, str)]
        if not places:
            return conversation, []
        files = [one for n in places for one in messages[n].media if one.data or one.url]
        if self._backend.vision and len(files) > self._most_images:
            raise TooManyImagesError(len(files), self._most_images)
        salt, left_out, tokens, count = salt_digest(conversation.cache_salt), [], 0, 0
        deadline = time.monotonic() + MOST_SECONDS
        # The newest first, since those are the ones that a shortened history keeps.
        for index in reversed(places):
            parts: list[str | Media] = []
            for part in messages[index].content:
                if isinstance(part, str):
                    parts.append(part)
                    continue
                if time.monotonic() > deadline:
                    reason = f"the request's files take more than {MOST_SECONDS} s to read"
                    raise RequestError(reason, "messages")
                read = self._read(part, salt)
                parts += _shown(part, read)
                left_out += [part] if read.fault else []
                tokens += sum(len(image.ids) for image in read.images)
                if tokens > most_tokens:
                    raise ContextLengthError(tokens, self._backend.context_length, "at least ")
                if (count := count + len(read.images)) > self._most_images:
                    raise TooManyImagesError(count, self._most_images)
            messages[index] = replace(messages[index], content=content_of(parts))
        return replace(conversation, messages=messages), left_out

    def _read(self, media: Media, salt: bytes) -> _Read:
        if isinstance(media, ProcessedImage):
            return _Read([media])
        vision = self._backend.vision
        if media.fault or not (media.data or media.url):
            return _Read(fault=media.fault or (_TEXT_AND_IMAGES if vision else ONLY_TEXT))
        if not (vision or is_pdf(media.data) or (media.url and "image" not in media.kind)):
            return _Read(fault=ONLY_TEXT)
        try:
            data = media.data or fetch(media.url, self._hosts)
        except UnreadableError as error:
            return _Read(fault=str(error))
        digest = hashlib.sha256(salt)
        digest.update(data)
        if known := self._recalled(key := digest.hexdigest()):
            return known
        with self._pdf_turns if is_pdf(data) else self._image_turns:
            # During the wait, another request may have read the same file.
            read = self._recalled(key) or self._read_anew(data, key)
            with self._lock:
                if read.size() <= self._known.maxsize:
                    self._known[key] = read
        return read

    def _recalled(self, key: str) -> _Read | None:
        with self._lock:
            return self._known.get(key)

    def _read_anew(self, data: bytes, key: str) -> _Read:
        vision = self._backend.vision
        try:
            if is_pdf(data):
                return self._pages(data, key, vision)
            if not vision:
                return _Read(fault=ONLY_TEXT)
            return _Read([vision.process(decode_image(data), key)])
        except UnreadableError as error:
            return _Read(fault=str(error))

    def _pages(self, data: bytes, key: str, vision: Vision | None) -> _Read:
        """Whether they are shown as images depends on this file alone, so that its part of the
        prompt stays the same as a conversation grows."""
        pages = read_pdf(data, min(self._most_images, MOST_SHOWN_PAGES) if vision else 0)
        texts = [f"Page {n}:\n{page.text}".rstrip() for n, page in enumerate(pages, 1)]
        room, parts = _SHOWN_PAGES_SHARE * self._backend.context_length, []
        for number, (page, text) in enumerate(zip(pages, texts, strict=True), 1):
            if not (vision and page.image):
                break
            image = vision.process(decode_image(page.image), f"{key}-{number}")
            if (room := room - len(image.ids)) < 0:
                break
            parts.append((text, image))
        else:
            return _Read([part for pair in parts for part in pair])
        fault = "its pages are too many to show as images" if vision else ""
        if not any(page.text.strip() for page in pages):
            raise UnreadableError(f"it holds no text, and {fault or ONLY_TEXT}")
        return _Read(texts, fault)


def _shown(media: Media, read: _Read) -> Sequence[str | Media]:
    if read.parts:
        return read.parts
    if media.is_optional:
        return [media_note(media.kind, read.fault)]
    place = media.place or "a part of a message"
    reason = f"{place} is of type '{media.kind}', but {read.fault}"
    raise RequestError(reason, media.place or "messages")
