"""All the skills under the operator's folder, and those of them that a request selects."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from strictcall.conversation import ALL_SKILLS, LATEST, SKILL_FILE, SkillChoice
from strictcall.errors import RequestError, StartupError
from strictcall.tool_loop.skills.folder import Skill, SkillError, entries, read_skill

MAX_DEPTH = 4  # of folders that only group skills
_SHOWN_NAMES = 20


class SkillLibrary:
    """In the order of their names, so that a prompt does not depend on a request's order."""

    def __init__(self, skills: Iterable[Skill] = ()) -> None:
        self._skills = sorted(skills, key=lambda skill: skill.name)

    def permitted(self, may_load: Callable[[str], bool]) -> dict[str, Skill]:
        return {skill.name: skill for skill in self._skills if may_load(skill.name)}

    def select(
        self, choices: Sequence[SkillChoice], may_load: Callable[[str], bool]
    ) -> dict[str, Skill]:
        """A skill that the key may not load gets the same error as one that does not exist."""
        known = self.permitted(may_load)
        for choice in choices:
            if choice.name != ALL_SKILLS:
                _check(choice, known)
        names = {choice.name for choice in choices}
        return {name: one for name, one in known.items() if name in names or ALL_SKILLS in names}


def _check(choice: SkillChoice, known: dict[str, Skill]) -> None:
    if choice.name not in known:
        shown = ", ".join([*known][:_SHOWN_NAMES]) + ", ..." * (len(known) > _SHOWN_NAMES)
        there = f"It has: {shown}." if known else "It has none."
        reason = f"this server has no skill {choice.name[:200]!r} for this key. {there}"
        raise RequestError(reason, choice.field)
    if choice.version not in (LATEST, version := known[choice.name].manifest.version):
        reason = f"has no version {choice.version[:200]!r}. Ask for {version!r} or {LATEST!r}."
        raise RequestError(f"the skill {choice.name!r} {reason}", choice.field)


def read_library(folder: Path | None) -> SkillLibrary:
    """Raises `StartupError`, with every malformed skill."""
    found = survey(folder) if folder else []
    if faults := [str(one) for one in found if isinstance(one, SkillError)]:
        raise StartupError(f"can't serve the skills: {'; '.join(faults)}")
    return SkillLibrary(one for one in found if isinstance(one, Skill))


def survey(folder: Path) -> list[Skill | SkillError]:
    """Each skill in or under a folder, or what is wrong with it. It is never empty."""
    found = list(_search(folder, MAX_DEPTH))
    firsts: dict[str, Skill] = {}
    for index, one in enumerate(found):
        if isinstance(one, Skill) and (first := firsts.setdefault(one.name, one)) is not one:
            cause = f"the skill in {first.folder} has the same name"
            found[index] = SkillError(one.folder / SKILL_FILE, cause)
    return found or [SkillError(folder, f"neither it nor a folder in it has a {SKILL_FILE}")]


def _search(folder: Path, depth: int) -> Iterator[Skill | SkillError]:
    try:
        inside = entries(folder)
        if any(entry.name == SKILL_FILE for entry in inside):
            yield read_skill(folder)
            return
        for entry in inside:
            if entry.is_dir():
                yield from _search(entry, depth - 1) if depth else ()
            elif not entry.exists():
                yield SkillError(entry, "it is a link to nothing")
            elif entry.name.lower() in ("skill.md", "skill.md.txt", "skill.md.md"):
                yield SkillError(entry, f"it must be named {SKILL_FILE}")
    except SkillError as error:
        yield error
    except OSError as error:
        yield SkillError(Path(error.filename or folder), f"it can't be read: {error.strerror}")
