"""Finds a model's or an adapter's files, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import httpx
from huggingface_hub import cached_assets_path, snapshot_download

from strictcall.errors import StartupError

_TEMPLATES = "*.jinja"  # named ones have a subfolder


@dataclass(frozen=True)
class Hub:
    """The operator's settings for downloads."""

    cache: Path | None = None
    token: str | bool | None = field(default=None, repr=False)
    ignored: Sequence[str] = ()

    def folder(
        self,
        name: str,
        patterns: Sequence[str],
        is_whole: Callable[[Path], bool],
        revision: str | None = None,
    ) -> Path:
        """The hub is contacted only when the files on disk are not whole."""
        if os.path.isdir(os.path.expanduser(name)):
            if revision is not None:
                reason = f"'{name}' is a folder, which has no revision '{revision}'"
                raise StartupError(f"{reason}. Give the model's name on the hub, or no revision.")
            return Path(name).expanduser().resolve()
        _refuse_path(name)
        selection: dict[str, Any] = {
            "revision": revision,
            "cache_dir": self.cache and self.cache.expanduser().resolve(),
            "token": self.token,
            "allow_patterns": list(patterns),
            # Subfolders hold exports for other runtimes.
            "ignore_patterns": [*(f"*/{p}" for p in patterns if p != _TEMPLATES), *self.ignored],
        }
        with suppress(OSError, ValueError):
            folder = Path(snapshot_download(name, local_files_only=True, **selection))
            if is_whole(folder):
                return folder
        try:
            return Path(snapshot_download(name, **selection))
        except (OSError, ValueError, httpx.HTTPError) as error:
            cause = str(error).strip().splitlines()[0].rstrip(".") + "."
            which = f" at revision '{revision}'" if revision else ""
            advice = "Check the name, or copy the files here and give their folder."
            raise StartupError(
                f"'{name}' is not a folder, and did not download{which}: {cause} {advice}"
            ) from error


def _refuse_path(name: str) -> None:
    """A name on the hub has at most one slash, and starts with none of these."""
    path = Path(os.path.expanduser(name))
    if path.suffix == ".gguf":
        raise StartupError(f"'{name}' is not a folder. Give one with safetensors, and not GGUF.")
    if os.path.isfile(path):
        raise StartupError(f"'{name}' is not a folder but a file. Give the folder that holds it.")
    if name.startswith(("/", ".", "~")) or name.endswith("/") or name.count("/") > 1:
        beside = [other.name for other in path.parent.glob("*/")]
        near = get_close_matches(path.name, beside, n=1)
        hint = f" Did you mean '{path.parent / near[0]}'?" if near else ""
        raise StartupError(f"'{name}' is not a folder: there is no such path.{hint}")


def linked_folder(files: Mapping[str, Path]) -> Path:
    """One folder of links to files from several, so that every reader sees the same model."""
    listing = json.dumps({name: str(file) for name, file in sorted(files.items())})
    digest = hashlib.sha256(listing.encode()).hexdigest()[:16]
    try:
        folder = cached_assets_path("strictcall", "models", digest)
        for name, file in files.items():
            with suppress(FileExistsError):
                (folder / name).symlink_to(file)
    except OSError as error:
        raise StartupError(f"the model's files can't be linked under HF_HOME: {error}") from error
    return folder
