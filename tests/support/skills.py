"""Skill folders for tests, and each SDK's way to select skills."""

from tests.support.sdks import Anthropic, Responses
from tests.support.served import ROOT

EXAMPLES = ROOT / "examples" / "skills"


def write_skill(parent, name, body="Do it well.", description="Helps.", files=(), more=""):
    text = f"---\nname: {name}\ndescription: {description}\n{more}---\n{body}\n"
    for path, content in ({"SKILL.md": text} | dict(files)).items():
        (file := parent / name / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return parent / name


def shell_with(*names, **fields):
    references = [{"type": "skill_reference", "skill_id": name, **fields} for name in names]
    return {"type": "shell", "environment": {"type": "container_auto", "skills": references}}


def ask_with(sdk, names, tools=(), choice="auto", **fields):
    if isinstance(sdk, Anthropic):
        skills = [{"type": "custom", "skill_id": name, "version": "latest"} for name in names]
        return sdk.ask(tools, choice, container={"skills": skills}, **fields)
    if isinstance(sdk, Responses):
        return sdk.ask(tools, choice, hosted=[shell_with(*names)], **fields)
    return sdk.ask(tools, choice, extra_body={"skills": names}, **fields)


_TOPICS = [
    "invoices",
    "contracts",
    "spreadsheets",
    "slide decks",
    "support tickets",
    "release notes",
    "database migrations",
    "incident reports",
    "job postings",
    "purchase orders",
]
_TASKS = {
    "draft": "Drafts new {0} from a short brief, in the house style and with every required part",
    "review": "Reviews {0} for errors, gaps and risks, and proposes a correction for each finding",
    "summarise": "Summarises one or many {0} for a reader with little time, with the key figures",
    "translate": "Translates {0} between English, German and Japanese, with the approved glossary",
    "archive": "Names, tags and files finished {0} by the retention rules of each department",
}


def write_fifty(parent):
    """Model-written. Each description has about 290 characters, and each skill five files."""
    for topic in _TOPICS:
        for verb, task in _TASKS.items():
            description = (
                f"{task.format(topic)}. Use it when the user asks to {verb} {topic}, attaches "
                f"some and wants help with them, or asks how the company expects {topic} to be "
                "handled. Do not use it for other kinds of document."
            )
            files = {f"references/{verb}-{n}.md": "A detail.\n" * 50 for n in range(5)}
            name = f"{verb}-{topic.replace(' ', '-')}"
            write_skill(parent, name, "A step.\n" * 200, description, files)
