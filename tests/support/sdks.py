"""The official SDKs behind one interface. Each keeps its history as its own docs advise."""

import json
from dataclasses import dataclass

import anthropic
import openai
from google import genai
from google.genai import types
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support.served import KEY, NAME


@dataclass
class SdkReply:
    text: str
    reasoning: str
    calls: list  # ids, names and values
    is_cut: bool
    prompt_tokens: int
    cached_tokens: int
    refusal: str | None
    conflicts: list | None  # None where the SDK drops them

    @property
    def values(self):
        return [(name, values) for _, name, values in self.calls]


class Sdk:
    """`choice` is auto, required, none or a tool's name."""

    def __init__(self, url, stream=False, key=KEY, model=NAME):
        self.url, self.stream, self.key, self.model = url, stream, key, model
        self.history, self.system = [], None

    def user(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def status(self, error):
        return error.status_code


class Chat(Sdk):
    error = openai.APIStatusError

    @property
    def client(self):
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=self.key,
            max_retries=0,
            _strict_response_validation=True,
        )

    def ask(self, tools=(), choice="auto", schema=None, max_tokens=300, thinks=False, **fields):
        if choice not in ("auto", "required", "none"):
            choice = {"type": "function", "function": {"name": choice}}
        if schema:
            named = {"name": "answer", "schema": schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": named}
        fields |= {"tools": tools, "tool_choice": choice} if tools else {}
        system = [{"role": "system", "content": self.system}] if self.system else []
        fields |= {"model": self.model, "messages": system + self.history, "temperature": 0}
        if self.stream:
            state, conflicts = ChatCompletionStreamState(), []
            for chunk in self.client.chat.completions.create(
                **fields, max_tokens=max_tokens, stream=True, stream_options={"include_usage": True}
            ):
                state.handle_chunk(chunk)
                conflicts += getattr(chunk, "conflicts", [])
            reply = state.current_completion_snapshot
        else:
            reply = self.client.chat.completions.create(**fields, max_tokens=max_tokens)
            conflicts = getattr(reply, "conflicts", [])
        message, usage = reply.choices[0].message, reply.usage
        self.history.append(message.model_dump(exclude_none=True))
        calls = [
            (c.id, c.function.name, json.loads(c.function.arguments))
            for c in message.tool_calls or ()
            if not message.refusal
        ]
        reason = reply.choices[0].finish_reason
        assert reason in ("length", "tool_calls" if calls else "stop")
        return SdkReply(
            message.content or "",
            getattr(message, "reasoning_content", ""),
            calls,
            reason == "length",
            usage.prompt_tokens,
            usage.prompt_tokens_details.cached_tokens,
            message.refusal,
            conflicts,
        )

    def results(self, turn, *texts, is_error=False):
        for (call_id, *_), text in zip(turn.calls, texts, strict=True):
            content = f"Error: {text}" if is_error else text
            self.history.append({"role": "tool", "tool_call_id": call_id, "content": content})


def _refusals(response):
    parts = [part for item in response.output if item.type == "message" for part in item.content]
    return [part.refusal for part in parts if part.type == "refusal"]


class Responses(Chat):
    def ask(self, tools=(), choice="auto", schema=None, max_tokens=300, thinks=False, **fields):
        if choice not in ("auto", "required", "none"):
            choice = {"type": "function", "name": choice}
        if schema:
            fields["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema}}
        flat = [
            {"type": "function", "parameters": None, "strict": False} | t["function"] for t in tools
        ]
        flat += fields.pop("hosted", [])
        fields |= {"tools": flat, "tool_choice": choice, "instructions": self.system}
        fields |= {"model": self.model, "input": self.history, "temperature": 0, "store": False}
        if self.stream:
            with self.client.responses.stream(**fields, max_output_tokens=max_tokens) as stream:
                events = list(stream)
            reply = events[-1].response
            assert [event.sequence_number for event in events] == list(range(len(events)))
            done = [e.item.id for e in events if e.type == "response.output_item.done"]
            assert done == [item.id for item in reply.output]
            deltas = [e.delta for e in events if e.type == "response.output_text.delta"]
            refusals = [e.delta for e in events if e.type == "response.refusal.delta"]
            assert refusals == _refusals(reply)
            assert refusals or "".join(deltas) == reply.output_text
        else:
            reply = self.client.responses.create(**fields, max_output_tokens=max_tokens)
        self.history += reply.output
        calls = [item for item in reply.output if item.type == "function_call"]
        assert reply.status == ("incomplete" if reply.incomplete_details else "completed")
        return SdkReply(
            reply.output_text,
            "".join(item.content[0].text for item in reply.output if item.type == "reasoning"),
            [(call.call_id, call.name, json.loads(call.arguments)) for call in calls],
            reply.status == "incomplete",
            reply.usage.input_tokens,
            reply.usage.input_tokens_details.cached_tokens,
            "".join(_refusals(reply)) or None,
            getattr(reply, "conflicts", []),
        )

    def results(self, turn, *texts, is_error=False):
        for (call_id, *_), text in zip(turn.calls, texts, strict=True):
            output = f"Error: {text}" if is_error else text
            self.history.append(
                {"type": "function_call_output", "call_id": call_id, "output": output}
            )


class Anthropic(Sdk):
    error = anthropic.APIStatusError

    @property
    def client(self):
        return anthropic.Anthropic(
            base_url=self.url, api_key=self.key, max_retries=0, _strict_response_validation=True
        )

    @staticmethod
    def tools(tools):
        renamed = {"parameters": "input_schema"}
        return [
            {"input_schema": {"type": "object", "properties": {}}}
            | {renamed.get(key, key): value for key, value in tool["function"].items()}
            for tool in tools
        ]

    def ask(self, tools=(), choice="auto", schema=None, max_tokens=300, thinks=False, **fields):
        kind = {"auto": "auto", "required": "any", "none": "none"}.get(choice)
        choice = {"type": kind} if kind else {"type": "tool", "name": choice}
        if schema:
            fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        fields |= {"thinking": {"type": "adaptive"}} if thinks else {}
        fields |= {"system": self.system} if self.system else {}
        fields |= {"tools": self.tools(tools), "tool_choice": choice, "max_tokens": max_tokens}
        fields |= {"model": self.model, "messages": self.history}
        fields["extra_body"] = {"temperature": 0} | fields.get("extra_body", {})
        if self.stream:
            with self.client.messages.stream(**fields) as stream:
                (last,) = [event for event in stream if event.type == "message_delta"]
                reply = stream.get_final_message()
        else:
            reply = last = self.client.messages.create(**fields)
        self.history.append({"role": "assistant", "content": reply.content})
        calls = [(b.id, b.name, b.input) for b in reply.content if b.type == "tool_use"]
        refusal = (
            reply.content[-1].text if reply.stop_reason == "schema_enforcement_failed" else None
        )
        assert refusal or reply.stop_reason in ("max_tokens", "tool_use" if calls else "end_turn")
        return SdkReply(
            "".join(block.text for block in reply.content if block.type == "text"),
            "".join(block.thinking for block in reply.content if block.type == "thinking"),
            calls,
            reply.stop_reason == "max_tokens",
            reply.usage.input_tokens + reply.usage.cache_read_input_tokens,
            reply.usage.cache_read_input_tokens,
            refusal,
            getattr(last, "conflicts", []),
        )

    def results(self, turn, *texts, is_error=False):
        self.user(
            [
                {
                    "type": "tool_result",
                    "tool_use_id": call[0],
                    "content": text,
                    "is_error": is_error,
                }
                for call, text in zip(turn.calls, texts, strict=True)
            ]
        )


class Gemini(Sdk):
    error = genai.errors.APIError

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.client = genai.Client(api_key=self.key, http_options={"base_url": self.url})

    def status(self, error):
        return error.code

    def user(self, text):
        self.history.append(types.UserContent(text))
        return self

    def ask(self, tools=(), choice="auto", schema=None, max_tokens=300, thinks=False, **config):
        mode = {"auto": "AUTO", "required": "ANY", "none": "NONE"}.get(choice)
        calling = {"mode": mode} if mode else {"mode": "ANY", "allowed_function_names": [choice]}
        declarations = [
            {
                "parameters_json_schema" if k == "parameters" else k: v
                for k, v in t["function"].items()
            }
            for t in tools
        ]
        if tools:
            config["tools"] = [{"function_declarations": declarations}]
            config.setdefault("tool_config", {"function_calling_config": calling})
        if schema:
            config |= {"response_mime_type": "application/json", "response_json_schema": schema}
        config |= {"thinking_config": {"include_thoughts": True}} if thinks else {}
        config["http_options"] = {"extra_body": config.pop("extra_body", None)} | config.get(
            "http_options", {}
        )
        config |= {"system_instruction": self.system, "max_output_tokens": max_tokens}
        request = {
            "model": self.model,
            "contents": self.history,
            "config": config | {"temperature": 0},
        }
        models = self.client.models
        chunks = (
            list(models.generate_content_stream(**request))
            if self.stream
            else [models.generate_content(**request)]
        )
        contents = [chunk.candidates[0].content for chunk in chunks]
        self.history += contents
        parts, usage = [part for one in contents for part in one.parts], chunks[-1].usage_metadata
        calls = [part.function_call for part in parts if part.function_call]
        last = chunks[-1].candidates[0]
        assert last.finish_reason in (("OTHER",) if last.finish_message else ("STOP", "MAX_TOKENS"))
        return SdkReply(
            "".join(part.text or "" for part in parts if not part.thought),
            "".join(part.text for part in parts if part.thought),
            [(call.id, call.name, call.args) for call in calls],
            last.finish_reason == "MAX_TOKENS",
            usage.prompt_token_count,
            usage.cached_content_token_count,
            last.finish_message,
            None,
        )

    def results(self, turn, *texts, is_error=False):
        parts = [
            types.Part.from_function_response(
                name=name, response={"error" if is_error else "output": text}
            )
            for (_, name, _), text in zip(turn.calls, texts, strict=True)
        ]
        self.history.append(types.Content(role="tool", parts=parts))


SDKS = [Chat, Responses, Anthropic, Gemini]
