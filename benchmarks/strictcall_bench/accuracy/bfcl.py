"""Cases of the Berkeley Function Calling Leaderboard v4, from its makers' wheel."""

from __future__ import annotations

import ast
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from functools import cache
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from strictcall_bench.accuracy.cases import (
    ANY_OF,
    OPTIONAL,
    Case,
    Expected,
    Function,
    Json,
    Scenario,
    Turn,
)
from strictcall_bench.errors import BenchError

RELEASE = "2026.3.23"
CATEGORIES = (
    *("simple_python", "multiple", "parallel", "parallel_multiple"),
    *("live_simple", "live_multiple", "live_parallel", "live_parallel_multiple"),
    *("irrelevance", "live_irrelevance"),
)
MULTI_TURN = tuple(
    f"multi_turn_{name}" for name in ("base", "miss_func", "miss_param", "long_context")
)
_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def fetch() -> Path:
    """The wheel, which is not installed. pip knows the site's package index."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "strictcall")
    wheel = folder / f"bfcl_eval-{RELEASE}-py3-none-any.whl"
    if not wheel.exists():
        print(f"Fetching bfcl-eval {RELEASE} into {folder} ...", file=sys.stderr)
        arguments = ["download", "--no-deps", "--only-binary=:all:", f"bfcl-eval=={RELEASE}"]
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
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


def package_of(source: Path) -> Path:
    """The wheel or folder from which `bfcl_eval` can be imported."""
    if zipfile.is_zipfile(source):
        return source
    package = Path(str(_data_folder(source))).resolve().parent
    if package.name != "bfcl_eval" or not (package / "eval_checker").is_dir():
        raise BenchError(f"{source} lacks BFCL's simulated tools. Give --bfcl the whole wheel.")
    return package.parent


def _constant(source: Path, module: str, name: str) -> Any:
    """Reads it without running the module."""
    root = package_of(source)
    package: Traversable = zipfile.Path(root) if root.is_file() else root
    text = (package / "bfcl_eval" / "constants" / f"{module}.py").read_text("utf-8")
    assignments = (node for node in ast.parse(text).body if isinstance(node, ast.Assign))
    return ast.literal_eval({ast.unparse(a.targets[0]): a.value for a in assignments}[name])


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


def _function(entry: Json) -> Function:
    parameters = _standard(entry["parameters"])
    return Function(
        name=_name(entry["name"]), description=entry["description"], parameters=parameters
    )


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
            tools=[_function(entry) for entry in row["function"]],
            expected=[_expected(*pair) for call in calls for pair in call.items()],
            is_bfcl=True,
        )


def _conversation(row: Json, gold: list[list[str]], tools: list[Function], nudge: str) -> Case:
    """A turn with no message is one that brings the tools that were held back."""
    due = {name: int(at) for at, names in row.get("missed_function", {}).items() for name in names}
    for index, calls in enumerate(gold):  # one conversation needs a tool before it gets it
        for name in due.keys() & {call.partition("(")[0] for call in calls}:
            due[name] = min(due[name], index)
    held = [tool for name in due for tool in tools if tool.name == name]
    category = row["id"].rpartition("_")[0]
    return Case(
        id=row["id"],
        category=category,
        messages=[],
        tools=[tool for tool in tools if tool.name not in due],
        expected=[],
        is_bfcl=True,
        turns=[
            Turn(
                messages=messages or [{"role": "user", "content": nudge}],
                tools=[tool for tool in held if due[tool.name] == index],
                expected=[],
            )
            for index, messages in enumerate(row["question"])
        ],
        scenario=Scenario(
            states={name: row["initial_config"].get(name, {}) for name in row["involved_classes"]},
            is_long=category.endswith("long_context"),
            gold=gold,
        ),
    )


def _conversations(source: Path) -> Iterator[Case]:
    folder = _data_folder(source)
    documents = _constant(source, "executable_backend_config", "MULTI_TURN_FUNC_DOC_FILE_MAPPING")
    nudge = _constant(source, "default_prompts", "DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC")

    @cache
    def tools_of(name: str) -> list[Function]:
        return [*map(_function, _rows(folder / "multi_turn_func_doc" / documents[name]))]

    for file in (f"BFCL_v4_{category}.json" for category in MULTI_TURN):
        answers = _rows(folder / "possible_answer" / file)
        for row, answer in zip(_rows(folder / file), answers, strict=True):
            tools = [tool for name in row["involved_classes"] for tool in tools_of(name)]
            yield _conversation(row, answer["ground_truth"], tools, nudge)


def _single_turns(source: Path) -> Iterator[Case]:
    folder = _data_folder(source)
    return (case for category in CATEGORIES for case in _category(folder, category))


def load(source: Path, multi_turn: bool = False) -> list[Case]:
    try:
        return list(_conversations(source) if multi_turn else _single_turns(source))
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise BenchError(f"can't read BFCL's data in {source}: {error!r}") from None
