"""The data of `strictcall bench schemas`. docs/benchmarks.md describes the files."""

from __future__ import annotations

import json
import lzma
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    """The functions of a file that holds a request's `tools`, or a whole request."""
    try:
        content = json.loads(path.read_bytes())
        tools = content["tools"] if isinstance(content, dict) else content
        functions = [tool.get("function", tool) for tool in tools]
        if not functions:
            raise ValueError("it is empty")
        empty = {"type": "object", "properties": {}}
        return [{"name": f["name"], "parameters": f.get("parameters") or empty} for f in functions]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StartupError(f"{path} is not a list of OpenAI tools: {error!r}") from None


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
