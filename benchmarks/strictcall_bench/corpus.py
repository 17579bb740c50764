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
        try:
            functions = [tool["function"] for tool in json.loads(path.read_bytes())][:limit]
            data.tools[path.stem] = [Case(f["name"], f["parameters"]) for f in functions]
        except (ValueError, KeyError, TypeError) as error:
            raise StartupError(f"{path} is not a list of OpenAI tools: {error!r}") from None
    if not (data.corpora or data.tools or data.costly):
        raise StartupError(f"{folder} has no *.jsonl, *.jsonl.xz or tools/*.json file")
    return data
