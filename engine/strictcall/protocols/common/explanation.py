"""A reply's explanation, which has one shape in every protocol."""

from __future__ import annotations

from strictcall.conversation import Json
from strictcall.events import Explanation, Finish, Pause


def explained(*ends: Finish | Pause) -> Json:
    """The field to add to a reply whose choices have ended so. Several each have their own."""
    explanation = ends[0].explanation if len(ends) == 1 else None
    return {"explanation": _entry(explanation)} if explanation else {}


def explained_choice(end: Finish | None, choices: int) -> Json:
    return explained(end) if end and choices > 1 else {}


def _entry(explanation: Explanation) -> Json:
    # `asdict` copies deeply, which is slow for a long reply.
    return vars(explanation) | {
        "tokens": list(map(vars, explanation.tokens)),
        "calls": list(map(vars, explanation.calls)),
        "questions": list(map(vars, explanation.questions)),
        "earlier_rounds": list(map(_entry, explanation.earlier_rounds)),
    }
