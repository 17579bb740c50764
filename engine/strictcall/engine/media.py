"""Turns a conversation's media into what the model can read: images, a PDF's pages, or a note."""

from __future__ import annotations

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from threading import BoundedSemaphore, Lock
from typing import NamedTuple

from cachetools import LRUCache

from strictcall.backends.base import Backend, Vision
from strictcall.conversation import (
    ONLY_TEXT,
    Conversation,
    Media,
    Message,
    content_of,
    media_note,
    parts_of,
)
from strictcall.errors import (
    ContextLengthError,
    RequestError,
    TooManyImagesError,
    UnreadableError,
)
from strictcall.media.pdf import TimedOutError, is_pdf, read_pdf
from strictcall.media.pixels import decode_image
from strictcall.media.urls import fetch
from strictcall.model.loading import MOST_IMAGES, Loading
from strictcall.model.prompt.cache import salt_digest, salted_digest, utf8
from strictcall.model.prompt.images import ProcessedImage

MOST_SHOWN_PAGES = 100  # of one PDF
_SHOWN_PAGES_SHARE = 0.5  # of the context
MOST_SECONDS = 120  # for one conversation's files
_AT_ONCE = 4  # of each kind, since a decoded photo takes hundreds of MB
_ENTRY_BYTES = 1000
_RESULT_BYTES_A_TOKEN = 1.5  # of the context, so that a tool's PDF takes about half of that
_TEXT_AND_IMAGES = "this model reads only text, and images that the request itself holds"


class _ShownInPart(Media):
    """Follows the pages of a PDF that was read ahead and lost some pages or their images. It adds
    nothing to the prompt, and is there to be reported as left out."""


class _Read(NamedTuple):
    """What the model gets of one file."""

    parts: Sequence[str | ProcessedImage] = ()
    fault: str = ""  # why it gets nothing, or a PDF's text without its pages' images
    is_final: bool = True  # whether another try would end in the same way

    @property
    def images(self) -> list[ProcessedImage]:
        return [part for part in self.parts if isinstance(part, ProcessedImage)]

    @property
    def texts(self) -> list[str]:
        return [part for part in self.parts if isinstance(part, str)]

    def cut(self, most_bytes: int) -> _Read:
        """To the pages whose text fits in that many."""
        sizes = (len(utf8(part)) if isinstance(part, str) else 0 for part in self.parts)
        kept = bisect_right(list(accumulate(sizes)), most_bytes)
        if kept == len(self.parts):
            return self
        fault = "it is too long for the context"
        return _Read([*self.parts[:kept], media_note("the rest of the file", fault)], fault)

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
        messages = conversation.messages
        if all(isinstance(message.content, str) for message in messages):
            return conversation, []
        self._check_count(messages)
        reads, tokens = self._read_newest(conversation, most_tokens)
        if tokens > most_tokens and not conversation.max_prompt_tokens:
            raise ContextLengthError(tokens, self._backend.context_length, "at least ")
        left_out = [
            media
            for place, media in _files(messages)
            if isinstance(media, _ShownInPart) or (place in reads and reads[place].fault)
        ]
        return _with_files_as(_shown, conversation, reads), left_out

    def read_ahead(self, conversation: Conversation, most_tokens: int) -> Conversation:
        """For one that will be counted or prepared several times, so that no file is fetched or
        processed again. Files that are older than `most_tokens` of images stay as they are."""
        reads, _ = self._read_newest(conversation, most_tokens)
        return _with_files_as(_ahead, conversation, reads)

    def _check_count(self, messages: Sequence[Message]) -> None:
        """Past a lower limit than the default, older images become notes and a run goes on."""
        files = [one for message in messages for one in message.media if not one.fault]
        needed, most = sum(not one.is_optional for one in files), self._most_images
        if self._backend.vision and needed > most:
            raise TooManyImagesError(needed, most)
        if self._backend.vision and len(files) > max(most, MOST_IMAGES):
            raise TooManyImagesError(len(files), max(most, MOST_IMAGES))

    def _read_newest(
        self, conversation: Conversation, most_tokens: int
    ) -> tuple[dict[tuple[int, int], _Read], int]:
        """By the message's index and the part's, and with their images' tokens. The newest come
        first, since those are the ones that a shortened history keeps."""
        salt, messages = salt_digest(conversation.cache_salt), conversation.messages
        files = [
            (place, media, salted_digest(salt, media.data).hex() if media.data else "")
            for place, media in _files(messages)
            if not isinstance(media, _ShownInPart)
        ]
        # All are looked up first, so that no new file evicts one that is about to be needed.
        known = {key: self._recalled(key) for *_, key in files if key}
        reads, tokens, count = {}, 0, 0
        too_many = _Read(fault=f"a prompt has at most {self._most_images} images here")
        deadline = time.monotonic() + MOST_SECONDS
        for place, media, key in reversed(files):
            if time.monotonic() > deadline:
                reason = f"the request's files take more than {MOST_SECONDS} s to read"
                raise RequestError(reason, "messages")
            if count and count >= self._most_images and not is_pdf(media.data):
                read = too_many
            else:
                read = known.get(key) or self._read(media, salt, key)
            if read.images and count + len(read.images) > self._most_images:
                read = too_many._replace(parts=read.texts)
            if messages[place[0]].role == "tool":
                read = read.cut(int(_RESULT_BYTES_A_TOKEN * self._backend.context_length))
            reads[place], count = read, count + len(read.images)
            if (tokens := tokens + sum(len(image.ids) for image in read.images)) > most_tokens:
                break
        return reads, tokens

    def _read(self, media: Media, salt: bytes, key: str) -> _Read:
        """`key` is empty for a file that has yet to be fetched."""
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
        key = key or salted_digest(salt, data).hex()
        with self._pdf_turns if is_pdf(data) else self._image_turns:
            # During the wait, another request may have read the same file.
            read = self._recalled(key) or self._read_anew(data, key)
            with self._lock:
                if read.is_final and read.size() <= self._known.maxsize:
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
            return _Read(fault=str(error), is_final=not isinstance(error, TimedOutError))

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


def _files(messages: Sequence[Message]) -> Iterator[tuple[tuple[int, int], Media]]:
    """Each after its message's index and its own."""
    for index, message in enumerate(messages):
        for position, part in enumerate(parts_of(message.content)):
            if isinstance(part, Media):
                yield (index, position), part


def _with_files_as(
    shown: Callable[[Media, _Read | None], Sequence[str | Media]],
    conversation: Conversation,
    reads: Mapping[tuple[int, int], _Read],
) -> Conversation:
    messages = list(conversation.messages)
    for index, message in enumerate(messages):
        if not isinstance(message.content, str):
            parts: list[str | Media] = []
            for position, part in enumerate(message.content):
                read = reads.get((index, position))
                parts += [part] if isinstance(part, str) else shown(part, read)
            messages[index] = replace(message, content=content_of(parts))
    return replace(conversation, messages=messages)


def _ahead(media: Media, read: _Read | None) -> Sequence[str | Media]:
    """What will be read as `read` again, at no cost."""
    if read is None:
        return [media]
    if not read.parts:
        return [replace(media, data=b"", url="", fault=read.fault)]
    placed = partial(replace, kind=media.kind, place=media.place, is_optional=media.is_optional)
    parts = [*read.parts, _ShownInPart(fault=read.fault)] if read.fault else read.parts
    return [one if isinstance(one, str) else placed(one) for one in parts]


def _shown(media: Media, read: _Read | None) -> Sequence[str | Media]:
    """A file that was not read lies in the part of the prompt that will be cut off."""
    if read is None or read.parts:
        return read.parts if read else ()
    if media.is_optional:
        return [media_note(media.kind, read.fault)]
    place = media.place or "a part of a message"
    reason = f"{place} is of type '{media.kind}', but {read.fault}"
    raise RequestError(reason, media.place or "messages")
