"""The data of `make bench-schemas`. docs/benchmarks.md describes the files."""

from __future__ import annotations

import json
import lzma
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from strictcall.checking.files import FileError, definitions, parse
from strictcall.errors import StartupError


@dataclass(frozen=True)
class Case:
    id: str
    schema: Any
    tests: tuple[tuple[bytes, bool], ...] = ()  # each text, and whether it is valid


@dataclass(frozen=True)
class Data:
    corpora: dict[str, list[Case]]
    tools: dict[str, list[Case]]  # by file
    costly: list[tuple[str, str, str]]  # id, the schema's text, and an instance


def _text(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="surrogatepass")


def _case(row: dict[str, Any]) -> Case:
    if "good" in row:
        bad = row["bad"].encode() if "bad" in row else bytes.fromhex(row["bad_hex"])
        return Case(row["id"], row["schema"], ((_text(row["good"]), True), (bad, False)))
    return Case(
        row["id"], row["schema"], tuple((_text(t["data"]), t["valid"]) for t in row["tests"])
    )


def in_declared_order(schema: Any, value: Any) -> Any:
    """The other engines take keys only in that order."""
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [in_declared_order(schema.get("items"), item) for item in value]
    if not isinstance(value, dict):
        return value
    declared = schema.get("properties", {})
    keys = [key for key in [*declared, *value] if key in value]
    return {key: in_declared_order(declared.get(key), value[key]) for key in keys}


def read_tools(path: Path) -> list[dict[str, Any]]:
    """The functions of any file that `strictcall check` reads."""
    try:
        found = definitions(parse(path.read_bytes(), path.suffix == ".json"))
    except FileError as error:
        raise StartupError(f"can't read the tools of {path}: {error}") from None
    if not (tools := [one for one in found if one.is_tool]):
        raise StartupError(f"{path} has no tools")
    if bad := next((tool for tool in tools if tool.fault), None):
        raise StartupError(f"can't read the tool {bad.name} of {path}: {bad.fault}")
    empty = {"type": "object", "properties": {}}
    return [{"name": one.name, "parameters": one.schema or empty} for one in tools]


def load(folder: Path, limit: int | None) -> Data:
    data = Data({}, {}, [])
    for path in sorted(folder.glob("*.jsonl*")):
        raw = path.read_bytes()
        lines = (lzma.decompress(raw) if path.suffix == ".xz" else raw).splitlines()
        numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
        if limit and limit < len(numbered):
            numbered = random.Random(0).sample(numbered, limit)
        for number, line in numbered:
            try:
                row = json.loads(line)
                if "schema_text" in row:
                    data.costly.append((row["id"], row["schema_text"], row["instance"]))
                else:
                    data.corpora.setdefault(path.name.partition(".")[0], []).append(_case(row))
            except (ValueError, KeyError, TypeError) as error:
                raise StartupError(f"{path}, line {number}, is not a case: {error!r}") from None
    for path in sorted(folder.glob("tools/*.json")):
        functions = read_tools(path)[:limit]
        data.tools[path.stem] = [Case(f["name"], f["parameters"]) for f in functions]
    if not (data.corpora or data.tools or data.costly):
        raise StartupError(f"{folder} has no *.jsonl, *.jsonl.xz or tools/*.json file")
    return data
