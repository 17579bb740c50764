"""One skill's folder, read into memory. After this, nothing that a model says reaches a disk."""

from __future__ import annotations

import mimetypes
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from strictcall.conversation import SKILL_FILE
from strictcall.errors import StartupError
from strictcall.tool_loop.skills.manifest import Manifest, ManifestError, parse_manifest

MAX_FILES = 1000
MAX_FILE_BYTES = 1 << 20

_CLUTTER = {"__pycache__", "node_modules", "__MACOSX", "Thumbs.db", "desktop.ini"}
_TYPES = mimetypes.MimeTypes()  # Python's own table, which is the same on every machine
_MORE_TEXT = {".md", ".json", ".jsonl", ".yaml", ".yml", ".toml", ".sh", ".sql"}


class SkillError(StartupError):
    """A skill that can't be served, by its file and the cause."""

    def __init__(self, file: Path, cause: str) -> None:
        super().__init__(f"{file}: {cause}")
        self.file, self.cause = file, cause


@dataclass(frozen=True, kw_only=True)
class Skill:
    manifest: Manifest
    folder: Path
    texts: Mapping[str, str]  # by their paths in the folder, without SKILL.md
    other_files: Sequence[str]  # not text, or too large. Only another tool can use them.
    modified: int  # when SKILL.md was, in Unix time

    @property
    def name(self) -> str:
        return self.manifest.name


def entries(folder: Path) -> list[Path]:
    """Hidden ones are left out, since `.env` and `.git` hold secrets."""
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name not in _CLUTTER
    )


def read_skill(folder: Path) -> Skill:
    """Raises `SkillError` or `OSError`."""
    root, manifest_file = folder.resolve(), folder / SKILL_FILE
    files = list(islice(_files(folder, [root]), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise SkillError(folder, f"it holds more than {MAX_FILES} files")
    files.sort(key=lambda file: len(file.parts))  # a listing that is cut keeps the nearest
    contents = {file.relative_to(folder).as_posix(): _text(file) for file in files}
    if (text := contents.pop(SKILL_FILE, None)) is None:
        raise SkillError(manifest_file, f"it must be a file of at most {MAX_FILE_BYTES >> 20} MiB")
    try:
        manifest = parse_manifest(text, root.name if folder.name in ("", "..") else folder.name)
    except ManifestError as error:
        raise SkillError(manifest_file, str(error)) from None
    return Skill(
        manifest=manifest,
        folder=root,
        texts={path: text for path, text in contents.items() if text is not None},
        other_files=[path for path, text in contents.items() if text is None],
        modified=int(manifest_file.stat().st_mtime),
    )


def _files(folder: Path, ancestors: Sequence[Path]) -> Iterator[Path]:
    """`ancestors` are the real paths of the folders from the skill's own down to this one."""
    for entry in entries(folder):
        if not entry.name.isprintable():
            raise SkillError(entry, "its name must be printable UTF-8")
        if not entry.exists():
            raise SkillError(entry, "it is a link to nothing")
        target = entry.resolve()
        if not target.is_relative_to(ancestors[0]):
            raise SkillError(entry, "it is a link that leads out of the skill's folder")
        if target in ancestors:
            raise SkillError(entry, "it is a link to a folder that holds it")
        if target.is_dir():
            yield from _files(entry, [*ancestors, target])
        elif target.is_file():
            yield entry
        else:
            raise SkillError(entry, "it is neither a file nor a folder")


def _text(file: Path) -> str | None:
    """None for a file that a model can't read."""
    if file.stat().st_size > MAX_FILE_BYTES:
        return None
    try:
        if "\0" not in (text := file.read_text("utf-8-sig")):
            return text
        cause = "it has NUL bytes"
    except UnicodeDecodeError as error:
        cause = f"see byte {error.start}"
    kind, compression = _TYPES.guess_type(file.name)
    if file.suffix.lower() in _MORE_TEXT or (str(kind).startswith("text/") and not compression):
        raise SkillError(file, f"it is not UTF-8 text ({cause}). Save it as UTF-8.")
    return None
