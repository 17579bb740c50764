"""Reads a reply's tokens back into reasoning, text and calls."""

from strictcall_grammars.parsing.bare_calls import BareCalls
from strictcall_grammars.parsing.eager import Fragment, Opened
from strictcall_grammars.parsing.parser import Parser
from strictcall_grammars.parsing.pieces import (
    Broken,
    Call,
    FalseClosing,
    NoCall,
    Piece,
    Text,
    Thought,
    Violation,
)
from strictcall_grammars.parsing.roles import Role, Roles
from strictcall_grammars.parsing.trickle import Trickle

__all__ = [
    "BareCalls",
    "Broken",
    "Call",
    "FalseClosing",
    "Fragment",
    "NoCall",
    "Opened",
    "Parser",
    "Piece",
    "Role",
    "Roles",
    "Text",
    "Thought",
    "Trickle",
    "Violation",
]
