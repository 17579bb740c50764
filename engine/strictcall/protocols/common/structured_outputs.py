"""vLLM's `structured_outputs`, as a schema or a grammar for the answer."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pydantic import Field
from pydantic_core import from_json

from strictcall.conversation import Conversation, InputGrammar
from strictcall.errors import RequestError
from strictcall.protocols.common.gbnf import as_lark
from strictcall.protocols.common.wire import Wire, as_text

TAG_ADVICE = "declare the functions in 'tools', whose calls always keep to their schemas"
_FIELD = "structured_outputs"
# vLLM's settings for its own masks. Any other member that stands alone is a misspelt rule.
_OPTIONS = ("disable_", "whitespace_", "backend", "_backend")


class StructuredOutputs(Wire):
    schema_: Any = Field(None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: list[str | bool | int | float] | None = Field(None, min_length=1)
    grammar: str | None = None
    structural_tag: Any = None

    def applied_to(self, conversation: Conversation) -> Conversation:
        if self.structural_tag:
            field = f"{_FIELD}.structural_tag"
            raise RequestError(f"'{field}' is not supported: {TAG_ADVICE}", field)
        schema, grammars = self._schema(), self._grammars()
        unread = [name for name in self.unknown() if not name.startswith(_OPTIONS)]
        if unread and schema is None and not grammars:
            rules = "'json', 'json_object', 'regex', 'choice' or 'grammar'"
            raise RequestError(f"'{_FIELD}' takes {rules}, and not {unread[0][:100]!r}", _FIELD)
        # Any JSON object is no second rule beside a schema.
        has_own = conversation.answer_schema not in (None, schema, schema and {"type": "object"})
        has_own = has_own or conversation.answer_grammar is not None
        if has_own + (schema is not None) + len(grammars) > 1:
            raise RequestError(f"give one rule for the answer, in '{_FIELD}' or beside it", _FIELD)
        if grammars:
            return replace(conversation, answer_grammar=grammars[0])
        return conversation if schema is None else replace(conversation, answer_schema=schema)

    def _schema(self) -> Any:
        if self.schema_ in (None, "json"):  # the word is Ollama's
            return {"type": "object"} if self.json_object or self.schema_ else None
        try:
            return from_json(self.schema_) if isinstance(self.schema_, str) else self.schema_
        except ValueError as error:
            raise RequestError(f"'{_FIELD}.json' is not JSON: {error}", f"{_FIELD}.json") from None

    def _grammars(self) -> list[InputGrammar]:
        found = [] if self.regex is None else [InputGrammar("regex", self.regex)]
        if self.choice:
            found.append(InputGrammar("choice", as_text(list(map(as_text, self.choice)))))
        return [*found, InputGrammar("lark", as_lark(self.grammar))] if self.grammar else found
