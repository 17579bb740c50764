"""A turn's prompt starts with the last prompt and its reply, where that changes no meaning."""

import asyncio
import json
from dataclasses import replace

import pytest

from strictcall import Conversation, Engine, Message, Sampling, Tool, ToolChoice
from strictcall.backends.base import Output
from strictcall.model.prompt import replies
from strictcall_bench.drafts import NoWeights
from tests.support.families import EACH_FAMILY, model_of
from tests.support.live import live
from tests.support.replay import shared, written
from tests.support.sdks import SDKS
from tests.support.tools import STRING, WEATHER, tool

PAY = tool("pay", {"to": STRING, "amount": {"type": "number"}})
TOOLS = [Tool(**entry["function"]) for entry in (WEATHER, PAY)]
THOUGHT = "The bill is from 北京, and a < b. " * 6 + "So I pay it."
ARGUMENTS = '{"to":  "Zoë", "amount": 12.0}'
CALL = {
    "reasoning_content": THOUGHT,
    "tool_calls": [{"function": {"name": "pay", "arguments": ARGUMENTS}}],
}
SHOW_NO_THOUGHTS = ("deepseek-v3", "deepseek-v3.1", "granite-3")
ANSWER = {"reasoning_content": THOUGHT, "content": "It is paid."}


class Speller(NoWeights):
    """Writes its reply byte by byte, which no tokenizer would."""

    def __init__(self, model):
        self._model, self.reply, self.held = model, CALL, []
        self._bytes = {text: n for n, text in enumerate(model.vocabulary.texts) if len(text) == 1}

    async def generate(self, job):
        text = self.reply if isinstance(self.reply, str) else written(self._model, job, self.reply)
        vocabulary, tokens = self._model.vocabulary, []
        for piece in vocabulary.split_marked(text):
            is_marker = isinstance(piece, int)
            tokens += [piece] if is_marker else [self._bytes[bytes([n])] for n in piece.encode()]
        self.held = [*job.ids, *tokens]
        yield Output([*tokens, min(vocabulary.stop_ids)], finish="stop")


class Agent:
    def __init__(self, model, **fields):
        self.model, self.backend = model, Speller(model)
        self.engine = Engine(model, self.backend, has_drafts=False)
        fields = {"tools": TOOLS, "cache_salt": "mine"} | fields
        self.conversation = Conversation([Message("user", "Pay the bill.")], **fields)

    def turn(self, reply=CALL):
        """Sends back the calls as JavaScript would write them."""
        self.backend.reply = reply
        said = asyncio.run(self.engine.complete(self.conversation)).message
        calls = [replace(c, arguments='{"amount":12,"to":"Zo\\u00eb"}') for c in said.tool_calls]
        results = [Message("tool", "Paid.", tool_call_id=call.id) for call in calls]
        later = [replace(said, tool_calls=calls), *(results or [Message("user", "And the next?")])]
        messages = [*self.conversation.messages, *later]
        self.conversation = replace(self.conversation, messages=messages)
        return self

    def ids(self, **changes):
        return asyncio.run(self.engine.tokenize(replace(self.conversation, **changes)))

    def text(self, **changes):
        return self.model.vocabulary.spell(self.ids(**changes)).decode()

    def lost(self, **changes):
        """What the next prompt does not keep of the last one and its reply."""
        kept = shared(self.backend.held, self.ids(**changes))
        return self.model.vocabulary.spell(self.backend.held[kept:]).decode(errors="replace")

    def with_reply(self, **changes):
        first, said, *rest = self.conversation.messages
        return [first, replace(said, **changes), *rest]

    def is_afresh(self, **changes):
        return self.ids(**changes) == self.ids(**changes | {"cache_salt": "new"})


@pytest.fixture
def agent():
    def make(family="qwen", template=None, **fields):
        agents.append(Agent(model_of(family, template), **fields))
        return agents[-1]

    agents = []
    yield make
    for one in agents:
        one.engine.close()


@pytest.mark.parametrize("family", EACH_FAMILY)
def test_each_round_of_a_tool_loop_keeps_all_of_the_last(agent, family, request):
    reason = "its template closes only the newest results, and so rewrites the last round"
    request.applymarker(pytest.mark.xfail(family == "deepseek-v3", reason=reason, strict=True))
    agent = agent(family)
    call = CALL | {"reasoning_content": ""} if family in SHOW_NO_THOUGHTS else CALL
    for text in "", "One moment.", "":
        assert agent.turn(call | {"content": text}).lost(tools=TOOLS[::-1]) == ""
    assert agent.text().count("Paid.") == 3


@pytest.mark.parametrize("family", EACH_FAMILY)
def test_switching_the_tools_off_keeps_the_prompt(agent, family):
    agent = agent(family).turn(CALL | {"reasoning_content": ""})
    usual, off = agent.text(), agent.text(tool_choice=ToolChoice("none"))
    assert "Paid." in usual[: shared(usual, off)]
    assert "switched off" in off and "switched off" not in usual
    assert agent.lost(tool_choice=ToolChoice("none")) == ""


@pytest.mark.parametrize("family", ["qwen-xml", "glm-4.7"])
def test_a_new_question_keeps_the_reasoning_unless_the_request_says_otherwise(agent, family):
    agent = agent(family).turn().turn(ANSWER)
    assert agent.lost() == ""
    dropping = {"preserve_thinking": False, "clear_thinking": True}
    assert THOUGHT not in agent.text(template_options=dropping)


def test_reasoning_that_the_template_or_the_client_drops_is_not_put_back(agent):
    agent = agent().turn()
    assert THOUGHT in agent.text()
    assert THOUGHT not in agent.text(messages=agent.with_reply(reasoning=""))
    assert THOUGHT not in agent.turn(ANSWER).text()


@pytest.mark.parametrize("answer", [THOUGHT, THOUGHT[-150:]], ids=["whole", "end"])
def test_an_answer_that_repeats_a_dropped_thought_does_not_bring_it_back(agent, answer):
    agent = agent().turn(ANSWER | {"content": answer})
    assert "<think>" not in agent.text()
    assert agent.is_afresh(messages=agent.with_reply(content=f"{answer} Done."))


@pytest.mark.parametrize("arguments", [{"amount": 13}, {"amount": "12"}, {"to": "Zoë "}, {"n": 1}])
def test_a_changed_call_is_shown_as_it_came_and_its_thought_is_still_kept(agent, arguments):
    agent = agent().turn()
    (call,) = agent.conversation.messages[1].tool_calls
    text = json.dumps({"to": "Zoë", "amount": 12} | arguments, ensure_ascii=False)
    messages = agent.with_reply(tool_calls=[replace(call, arguments=text)])
    assert agent.text(messages=messages) == agent.text(messages=messages, cache_salt="new")
    assert text in agent.text(messages=messages)
    assert agent.lost(messages=messages).lstrip().startswith("<tool_call>")


def test_a_thought_is_kept_if_a_retrys_follows_it_and_not_if_it_was_edited(agent):
    agent = agent().turn()
    longer = agent.with_reply(reasoning=f"{THOUGHT}\n\nOnce more.")
    assert THOUGHT[-5:] not in agent.lost(messages=longer)
    assert f"{THOUGHT}\n\nOnce more." in agent.text(messages=longer)
    for edited in THOUGHT.replace("I pay", "I owe"), THOUGHT[:-3]:
        assert agent.is_afresh(messages=agent.with_reply(reasoning=edited))


def test_a_reply_is_found_only_with_its_salt_after_its_prompt_and_without_a_seed(agent):
    agent = agent().turn()
    first, *rest = agent.conversation.messages
    assert not agent.is_afresh()
    assert agent.is_afresh(cache_salt="other")
    assert agent.is_afresh(sampling=Sampling(seed=1))
    assert agent.is_afresh(tools=TOOLS[1:])
    assert agent.is_afresh(messages=[Message("user", "Pay the hill."), *rest])
    assert agent.is_afresh(messages=[first, Message("assistant", "One moment."), *rest])


def test_a_respelled_call_comes_back_as_the_client_got_it(qwen):
    with live(qwen) as server:
        server.wants(("pay", {"to": "Zoë", "amount": "12"}))
        sdk = SDKS[0](server.url).user("Pay.")
        sdk.results(sdk.ask([PAY]), "Paid.")
        sdk.ask([PAY])
        assert '"amount": 12}' in server.prompt()


def test_a_marker_that_the_model_wrote_as_data_comes_back_as_text(agent):
    agent = agent().turn("<think>\nThe user wrote <tool_response> there.\n</think>\n\nYes.")
    messages = agent.conversation.messages[:2]
    assert "<tool_response>" in messages[1].reasoning
    assert agent.model.vocabulary.reserved["<tool_response>"] not in agent.ids(messages=messages)


def test_the_memory_is_bounded_and_forgets_the_conversation_that_rested_longest(agent, monkeypatch):
    monkeypatch.setattr(replies, "MEMORY_BYTES", 8000)
    agent = agent()
    opening, turns = agent.conversation, {}
    for salt in "abc":
        agent.conversation = replace(opening, cache_salt=salt)
        turns[salt] = agent.turn().conversation.messages
    found = {
        salt: not agent.is_afresh(messages=one, cache_salt=salt) for salt, one in turns.items()
    }
    assert found == {"a": False, "b": True, "c": True}


def test_a_first_turn_has_the_tools_in_its_own_order(agent):
    agent = agent()
    for tools in TOOLS, TOOLS[::-1]:
        text = agent.text(tools=tools)
        assert text.index(f'"{tools[0].name}"') < text.index(f'"{tools[1].name}"')


def held_by(server, reply):
    return [*server.backend.jobs[-1].prompt.ids, *server.model.vocabulary.encode_marked(reply)]


@pytest.mark.parametrize("kind", SDKS)
@pytest.mark.parametrize("stream", [False, True])
def test_every_protocol_gets_its_reply_back(qwen, kind, stream):
    with live(qwen) as server:
        server.wants(reply := f"One moment.\n\n{server.spell(('pay', ARGUMENTS))}")
        sdk = kind(server.url, stream=stream).user("Pay.")
        sdk.results(sdk.ask([WEATHER, PAY]), "Paid.")
        held = held_by(server, reply)
        sdk.ask([PAY, WEATHER])
        assert server.backend.jobs[-1].prompt.ids[: len(held)] == held


def test_one_key_never_gets_anothers_tokens(qwen):
    with live(qwen) as server:
        server.wants(("pay", ARGUMENTS))
        said = server.chat(tools=[PAY]).json()["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "Paid."}
        fields = {"tools": [PAY], "messages": [{"role": "user", "content": "Hi"}, said, result]}
        server.chat(**fields).raise_for_status()
        assert ARGUMENTS in server.prompt()
        server.chat("other", **fields).raise_for_status()
        assert ARGUMENTS not in server.prompt()


@pytest.mark.parametrize("family", ["qwen", "gpt-oss", "mistral", "generic", "smollm2"])
def test_loading_a_deferred_tool_only_adds_to_the_prompt(family):
    with live(model_of(family)) as server:
        server.wants(("tool_search", {"query": "pay"}), ("pay", ARGUMENTS))
        reply = server.chat(tools=[WEATHER, PAY | {"defer_loading": True}], reasoning_effort="none")
        (call,) = reply.json()["choices"][0]["message"]["tool_calls"]
        assert call["function"]["name"] == "pay"
        assert server.prompt(1).startswith(server.prompt(0))
        assert ["amount" in server.prompt(n) for n in (0, 1)] == [False, True]
        assert ("call a loaded tool" in server.prompt(1)) == (family == "smollm2")
