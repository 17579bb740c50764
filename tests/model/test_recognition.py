"""A template keeps what it can do, and an unknown format is learnt from it."""

import json

import pytest
from typer.testing import CliRunner

from strictcall import Conversation, Message, Tool, ToolCall
from strictcall.cli.main import app
from strictcall.conversation import ToolChoice
from strictcall.model.files import load_model
from strictcall.model.prompt import Prompter
from strictcall.model.recognition import Origin
from tests.model.test_checkpoints import prompt_ids, published
from tests.support.models import template_text
from tests.support.replies import spell
from tests.support.templates import model_for, model_named, tokenizer_for
from tests.support.tools import WEATHER
from tests.support.wishes import calls_of, reply_of

PARIS = ("get_weather", {"city": "Paris"})
TOOLS = [Tool(**WEATHER["function"])]
LOOP = [
    Message("user", "Go."),
    Message("assistant", "", [ToolCall("a", "get_weather", '{"city": "Oslo"}')]),
    Message("tool", "Snow", tool_call_id="a"),
]
BARE_CALL = '{"name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }}}'
NEW_CALL = "<|go|>{{ c.name }}<|with|>{{ c.arguments | tojson }}<|done|>"
OURS = "To call a tool, write exactly this"


def text_of(model, messages=LOOP, tools=TOOLS, **fields):
    return model.tokenizer.decode(prompt_ids(model, messages, tools, **fields))


def renamed(template, *pairs):
    source = template_text(template)
    for old, new in pairs:
        assert old in source
        source = source.replace(old, new)
    return source


def with_calls(call):
    """A small template that writes each call `c` so."""
    return (
        "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
        f"{{% for c in m.tool_calls or [] %}}{{% set c = c.function %}}{call}{{% endfor %}}<|stop|>"
        "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )


def test_smollm3_keeps_its_wording_and_gets_only_earlier_calls():
    model = model_named("smollm3")
    text = text_of(model)
    assert (model.format.name, model.template.origin) == ("qwen", Origin.DECLARED)
    assert "### Tools" in text and OURS not in text
    assert spell(model, ("get_weather", {"city": "Oslo"})) in text
    assert "<|im_start|>user\nSnow<|im_end|>" in text


@pytest.mark.parametrize(("tool_format", "is_taught"), [("qwen", False), ("mistral", True)])
def test_a_chosen_format_keeps_the_templates_tool_prompt(tmp_path, tool_format, is_taught):
    folder = published(tmp_path, tokenizer_for(template_text("smollm3")))
    text = text_of(load_model(str(folder), tool_format, needs_weights=False))
    assert "### Tools" in text
    assert (OURS in text, text.count("parameters")) == (is_taught, 1)


def test_instructions_alone_can_teach_new_markers():
    model = model_for(renamed("smollm3", ("tool_call>", "act>")))
    call = '<act>\n{"name": "get_weather", "arguments": {"city": "Paris"}}\n</act>'
    assert model.template.origin is Origin.DERIVED
    assert calls_of(reply_of(model, [call], [WEATHER])) == [PARIS]


@pytest.mark.parametrize(
    ("template", "pairs"),
    [
        ("qwen3", [("tool_call>", "use>"), ("think>", "muse>"), ("im_end", "over")]),
        ("qwen3", [('"arguments"', '"input"')]),
        ("qwen3_6", [("parameter", "field"), ("function=", "run="), ("/function>", "/run>")]),
        ("glm4_7", [("arg_key", "k_"), ("arg_value", "v_"), ("tool_call>", "do>")]),
        ("deepseek-ai-DeepSeek-V3.2", [("function_calls", "actions"), ("invoke", "use")]),
        ("mistral_medium_3_5", [("[TOOL_CALLS]", "[CALLS]"), ("[ARGS]", "[WITH]")]),
        ("gptoss", [("functions.", "tools.")]),
    ],
)
def test_a_known_syntax_with_new_markers_is_derived(template, pairs):
    known, model = model_named(template), model_for(renamed(template, *pairs))
    call = spell(known, PARIS)
    for old, new in pairs:
        call = call.replace(old, new)
    assert model.template.origin is Origin.DERIVED
    assert calls_of(reply_of(model, [call], [WEATHER], thinking=False)) == [PARIS]
    assert Prompter(model).can_reason == Prompter(known).can_reason


def test_a_known_call_inside_new_markers_keeps_them():
    assert model_for(with_calls(f"<|act|>{BARE_CALL}")).format.opener == "<|act|>"


@pytest.mark.parametrize(
    "call",
    [
        "<go>{{ c.arguments | tojson }} {{ c.name }}</go>",  # no schema is known before the name
        "<go>{{ c.name }}:{{ c.arguments | tojson | replace('<', '&lt;') }}</go>",
        "<go>{{ c.name }}{% for k, v in c.arguments | items %} {{ k }}={{ v }};{% endfor %}</go>",
        "<go>{{ c.name }}{% for k, v in c.arguments | items %}<k>{{ k }}<v>{{ v }}</v>{% endfor %}",
        "<go!>{{ c.name }}:{{ c.arguments | tojson }}</go>",
        "<go>$cash {{ c.name }}:{{ c.arguments | tojson }}</go>",
    ],
)
def test_a_format_that_does_not_read_back_is_not_taken(call):
    model = model_for(with_calls(call))
    assert model.template.origin is Origin.NONE
    assert calls_of(reply_of(model, [spell(model, PARIS)], [WEATHER])) == [PARIS]


def test_markers_around_the_text_beside_a_call_are_no_part_of_it():
    framed = "{{ '<|say|>' ~ m.content ~ '<|said|>' if m.tool_calls else m.content }}"
    source = with_calls(BARE_CALL).replace("{{ m.content }}", framed)
    assert model_for(source, ["<|say|>", "<|said|>"]).format.name == "llama-3"


def test_a_sentence_before_a_known_call_is_no_markup():
    call = BARE_CALL.replace("parameters", "arguments")
    assert model_for(with_calls(f"Calling: <tool_call>{call}</tool_call>")).format.name == "qwen"


def test_a_code_block_stays_text_where_calls_are_fenced():
    model, said = model_for(with_calls(f"```json\n{BARE_CALL}\n```")), 'So:\n```json\n{"a": 1}\n```'
    assert calls_of(reply_of(model, [spell(model, PARIS)], [WEATHER])) == [PARIS]
    for choice in ("auto", "none"):
        reply = reply_of(model, [said], [WEATHER], tool_choice=ToolChoice(choice))
        assert reply.message.content == said


@pytest.mark.parametrize(
    ("words", "call", "name"),
    [
        ("List of tools: ", NEW_CALL, "derived"),
        ("{# <|tool_call_start|> #}List of tools: ", NEW_CALL, "derived"),
        ('<tool_call>{"name": N, "arguments": A}</tool_call> List of tools: ', "", "qwen"),
        ("List of tools: ", "", "generic"),
        ("Use the form of [func_name1(a=1), func_name2()]. ", "", "llama-pythonic"),
    ],
)
def test_a_familys_phrase_counts_only_with_its_marker(words, call, name):
    assert model_for(words + with_calls(call)).format.name == name


def test_a_family_whose_template_only_asks_for_calls_is_found_by_its_phrase():
    template = model_named("ibm-granite-granite-3.3-2B-Instruct").template
    assert (template.format.name, template.origin) == ("granite-3", Origin.DECLARED)
    assert template.teaches_format and not template.writes_calls


def test_a_templates_own_words_are_not_taken_for_a_samples():
    words, plain = "Description: Answer. First read the Rules. ", with_calls(NEW_CALL)
    source = words + plain.replace("generation_prompt %}", f"generation_prompt %}}{words}")
    template = model_for(source).template
    assert template.format == model_for(plain).format
    assert template.keeps_later_system and template.keeps_text_beside_calls
    assert '"get_weather"' in text_of(
        model_for(words + with_calls("").partition("}}")[2]), LOOP[:1]
    )


def test_a_derived_marker_in_a_users_text_stays_text():
    markers = ["◁call▷", "◁done▷"]
    source = with_calls("◁call▷{{ c.name }}:{{ c.arguments | tojson }}◁done▷")
    model, said = model_for(source, markers), "".join(markers)
    ids = prompt_ids(model, [Message("user", said)], TOOLS)
    assert said in model.tokenizer.decode(ids)
    assert not {*ids} & {model.vocabulary.reserved[marker] for marker in markers}
    assert calls_of(reply_of(model, [spell(model, PARIS)], [WEATHER])) == [PARIS]


def test_hidden_text_comes_back_from_a_templates_escapes():
    source = with_calls("").replace("tools | tojson", "tools | tojson(ensure_ascii=True)")
    said = "a <|stop|> 😀 \\ud800"
    model = model_for(source)
    ids = prompt_ids(model, LOOP[:1], [Tool("f", said)])
    assert json.dumps(said) in model.tokenizer.decode(ids)
    assert ids.count(model.vocabulary.reserved["<|stop|>"]) == 2


def test_a_schema_that_the_template_fails_on_is_still_shown():
    odd = Tool("odd", "Odd", {"properties": {"nothing": {"type": "null"}}})
    text = text_of(model_named("NousResearch-Hermes-3-Llama-3.1-8B-tool_use"), tools=[*TOOLS, odd])
    assert "get_weather(city: str" in text
    assert json.dumps(odd.parameters) in text


def test_reasoning_that_only_a_level_turns_on():
    prompter = Prompter(model_named("tencent-Hy3"))
    conversations = [Conversation(LOOP[:1], thinking=wanted) for wanted in (True, False, None)]
    starts = [prompter.encode(prompter.render(one), one).reasoning for one in conversations]
    assert starts == ["open", "off", "off"]


def test_check_tells_how_a_model_will_be_served(tmp_path):
    folder = str(published(tmp_path, tokenizer_for(template_text("NVIDIA-Nemotron-Nano-v2"))))
    result = CliRunner().invoke(app, ["check", "--model", folder])
    assert result.exit_code == 0
    for part in ("it was derived", "<AVAILABLE_TOOLS>", '<TOOLCALL>[{"name"', "<SPECIAL_12>"):
        assert part in result.stdout
    (tmp_path / "plain.jinja").write_text(template_text("phi3"))
    options = ["--json", "--chat-template", str(tmp_path / "plain.jinja")]
    result = CliRunner().invoke(app, ["check", "--model", folder, *options])
    report = json.loads(result.stdout)
    assert (result.exit_code, report["format"], report["origin"]) == (1, "generic", "none")
    assert "the tool prompt" in report["supplied"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "a file or --model"),
        (["-", "--model", "x"], "a file or --model"),
        (["-", "--tool-format", "qwen"], "needs --model"),
        (["--model", "/no/such"], "no such path"),
    ],
)
def test_check_names_a_bad_argument(arguments, cause):
    result = CliRunner().invoke(app, ["check", *arguments])
    assert (result.exit_code, cause in result.stderr) == (2, True)
