"""The text of a SKILL.md, by the specification at agentskills.io."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

_PARTS = re.compile(r"\s*?^---[ \t]*\n(?P<fields>.*?)^---[ \t]*$(?P<body>.*)", re.S | re.M)
_NAME = re.compile(r"[^\W_]+(-[^\W_]+)*")
_CUT_DESCRIPTION = re.compile(r"^description: *[^\s\"'|>].* #", re.M)
_MAX_CHARS = {"name": 64, "description": 1024, "compatibility": 500}
_FIELDS = {*_MAX_CHARS, "license", "metadata", "allowed-tools"}
_LONG_BODY_LINES = 500


class ManifestError(ValueError):
    """Its message is the cause, without the file's name."""


@dataclass(frozen=True, kw_only=True)
class Manifest:
    name: str
    description: str  # on one line
    version: str
    body: str
    advice: Sequence[str]  # on what does not keep the skill from working


def parse_manifest(text: str, folder_name: str) -> Manifest:
    if not (parts := _PARTS.match(text)):
        if text.lstrip().startswith("---"):
            raise ManifestError("its front matter needs a line of just --- before and after it")
        raise ManifestError("it must start with a line of ---, and then its name and description")
    fields = _front_matter(parts["fields"], text.count("\n", 0, parts.start("fields")) + 1)
    name, description = _required(fields, "name"), _required(fields, "description")
    if not _NAME.fullmatch(name) or name != name.lower():
        rule = "lower-case letters and digits, with single hyphens between them"
        raise ManifestError(f"the name {name!r} must be {rule}")
    if name != unicodedata.normalize("NFC", folder_name):  # macOS takes accents apart
        raise ManifestError(f"the name {name!r} must be that of its folder, {folder_name!r}")
    metadata, body = fields.get("metadata"), parts["body"].strip()
    version = metadata.get("version") if isinstance(metadata, dict) else None
    return Manifest(
        name=name,
        description=" ".join(description.split()),
        version=version if version and isinstance(version, str) else "1",
        body=body,
        advice=list(_advice(fields, parts["fields"], body)),
    )


def _front_matter(text: str, first_line: int) -> Mapping[str, Any]:
    text = text.replace("\xa0", " ")  # no-break spaces come with text that is copied from the web
    try:
        fields = YAML(typ="base", pure=True).load(text)  # every scalar is text, as is `name: 404`
    except MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        hint = "Put a value in quotes if it holds a colon or starts with a symbol."
        raise ManifestError(f"line {line} is not valid YAML: {error.problem}. {hint}") from None
    except (YAMLError, RecursionError) as error:
        reason = str(error).partition("\n")[0]
        raise ManifestError(f"its front matter is not valid YAML: {reason}") from None
    if not isinstance(fields, dict):
        raise ManifestError("its front matter must be lines such as 'name: my-skill'")
    return fields


def _required(fields: Mapping[str, Any], key: str) -> str:
    value = fields.get(key, "")
    if not isinstance(value, str):
        raise ManifestError(f"'{key}' must be text. Put it in quotes.")
    if not (value := unicodedata.normalize("NFC", value.strip())):
        raise ManifestError(f"its front matter has no '{key}'")
    if len(value) > _MAX_CHARS[key]:
        raise ManifestError(f"'{key}' has {len(value)} characters, past {_MAX_CHARS[key]}")
    return value


def _advice(fields: Mapping[str, Any], source: str, body: str) -> Iterator[str]:
    if _CUT_DESCRIPTION.search(source):
        yield "YAML ends the description at ' #'. Put it in quotes to keep the rest."
    if unknown := [str(key) for key in fields if key not in _FIELDS]:
        yield f"not in the specification, and without effect here: {', '.join(unknown)}"
    if "allowed-tools" in fields:
        yield "'allowed-tools' has no effect here: a skill can neither add nor approve a tool"
    compatibility, most = fields.get("compatibility", ""), _MAX_CHARS["compatibility"]
    if not isinstance(compatibility, str) or len(compatibility) > most:
        yield f"'compatibility' should be text of at most {most} characters"
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        yield "'metadata' should map names to text"
    if not body:
        yield "it has no instructions after its front matter"
    if (lines := body.count("\n") + 1) > _LONG_BODY_LINES:
        yield f"its {lines} lines are loaded at once. Move details to files of their own."
