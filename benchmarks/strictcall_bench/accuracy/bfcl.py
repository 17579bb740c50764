"""Cases of the Berkeley Function Calling Leaderboard v4, from its makers' wheel."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from strictcall_bench.accuracy.cases import ANY_OF, OPTIONAL, Case, Expected, Function, Json
from strictcall_bench.errors import BenchError

RELEASE = "2026.3.23"
CATEGORIES = (
    *("simple_python", "multiple", "parallel", "parallel_multiple"),
    *("live_simple", "live_multiple", "live_parallel", "live_parallel_multiple"),
    *("irrelevance", "live_irrelevance"),
)
_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def fetch() -> Path:
    """The wheel, which is only ever read as data. pip knows the site's package index."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "strictcall")
    wheel = cache / f"bfcl_eval-{RELEASE}-py3-none-any.whl"
    if not wheel.exists():
        print(f"Fetching bfcl-eval {RELEASE} into {cache} ...", file=sys.stderr)
        arguments = ["download", "--no-deps", "--only-binary=:all:", f"bfcl-eval=={RELEASE}"]
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            command = [sys.executable, "-m", "pip", *arguments, "--dest", scratch]
            if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
                advice = f"Run 'pip {' '.join(arguments)}' elsewhere, and give --bfcl the wheel."
                raise BenchError(f"BFCL did not download. {advice}")
            shutil.move(Path(scratch, wheel.name), wheel)
    return wheel


def _data_folder(source: Path) -> Traversable:
    root: Traversable = zipfile.Path(source) if zipfile.is_zipfile(source) else source
    for folder in (root / "bfcl_eval" / "data", root / "data", root):
        if (folder / "BFCL_v4_multiple.json").is_file():
            return folder
    raise BenchError(f"{source} is neither the bfcl-eval wheel nor a folder with its v4 data")


def _rows(file: Traversable) -> list[Json]:
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]


def _standard(schema: Json) -> Json:
    """BFCL names types as Python does."""
    schema = {key: value for key, value in schema.items() if (key, value) != ("type", "any")}
    if "type" in schema:
        schema["type"] = _TYPES.get(schema["type"], schema["type"])
    if "items" in schema:
        schema["items"] = _standard(schema["items"])
    if "properties" in schema:
        schema["properties"] = {key: _standard(s) for key, s in schema["properties"].items()}
    return schema


def _name(name: str) -> str:
    """OpenAI's protocol allows no dots, so BFCL itself renames them for such servers."""
    return name.replace(".", "_")


def _expected(name: str, arguments: dict[str, list[Any]]) -> Expected:
    """Among a key's right values, "" means that it may be left out."""
    choices = {key: {OPTIONAL if "" in v else ANY_OF: v} for key, v in arguments.items()}
    return Expected(name=_name(name), arguments=choices)


def _category(folder: Traversable, category: str) -> Iterator[Case]:
    file = f"BFCL_v4_{category}.json"
    rows = _rows(folder / file)
    if category.endswith("irrelevance"):
        answers: list[list[Json]] = [[] for _ in rows]
    else:
        answers = [row["ground_truth"] for row in _rows(folder / "possible_answer" / file)]
    for row, calls in zip(rows, answers, strict=True):
        yield Case(
            id=row["id"],
            category=category,
            messages=row["question"][0],
            tools=[
                Function(
                    name=_name(function["name"]),
                    description=function["description"],
                    parameters=_standard(function["parameters"]),
                )
                for function in row["function"]
            ],
            expected=[_expected(*pair) for call in calls for pair in call.items()],
            is_bfcl=True,
        )


def load(source: Path) -> list[Case]:
    try:
        folder = _data_folder(source)
        return [case for category in CATEGORIES for case in _category(folder, category)]
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise BenchError(f"can't read BFCL's data in {source}: {error!r}") from None
