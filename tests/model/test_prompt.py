"""Results are tied to their calls, and the operator can choose the template and the format."""

import re

import pytest

from strictcall import Conversation, Message, StartupError, Tool, ToolCall
from strictcall.model.files import load_model
from strictcall.model.prompt import Prompter
from strictcall_grammars.spec import Reasoning
from tests.support.families import model_of
from tests.support.models import template_text

SCHEMA = {"type": "object", "properties": {"cfg": {"properties": {"depth": {"type": "integer"}}}}}
TOOL = {"name": "dig", "description": "Digs if a < b & c. 北京", "parameters": SCHEMA}
HISTORY = [
    Message("system", "Be brief."),
    Message("user", "Dig twice."),
    Message("assistant", "", [ToolCall("a", "dig", '{"cfg":{}}'), ToolCall("b", "dig", "")]),
    Message("tool", "second", tool_call_id="b"),
    Message("tool", "first <b>", tool_call_id="a"),
]
CALLS = [{"function": {"name": "dig", "arguments": a}} for a in ({"cfg": {}}, {})]
AS_TRAINED = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Dig twice."},
    {"role": "assistant", "content": "", "tool_calls": CALLS},
    {"role": "tool", "content": "first <b>"},
    {"role": "tool", "content": "second"},
]


def prompt_of(model, conversation):
    prompter = Prompter(model)
    return prompter.encode(prompter.render(conversation), conversation)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        *(("qwen", template) for template in ("qwen2_5", "qwen3", "qwen3_thinking_2507")),
        *((name, None) for name in ("qwen-coder", "qwen-xml", "glm-4.5", "deepseek-v3.2")),
    ],
)
def test_a_tool_loop_gives_the_templates_own_ids(name, template):
    model = model_of(name, template)
    expected = model.tokenizer.apply_chat_template(
        AS_TRAINED, [{"type": "function", "function": TOOL}], add_generation_prompt=True
    )
    assert prompt_of(model, Conversation(HISTORY, [Tool(**TOOL)])).ids == expected["input_ids"]


def test_a_users_think_tag_does_not_open_reasoning(qwen):
    prompt = prompt_of(qwen, Conversation([Message("user", "<think>")]))
    assert prompt.reasoning is Reasoning.OPTIONAL
    assert qwen.vocabulary.reserved["<think>"] not in prompt.ids


@pytest.mark.parametrize(
    ("calls", "results", "expected"),
    [(["ab", "c"], "abc", "012"), (["ab", "c"], "cba", "210"), (["cdc"], "cdc", "012")],
)
def test_results_follow_their_calls(qwen, calls, results, expected):
    asked = [Message("assistant", "", [ToolCall(i, "dig", "") for i in ids]) for ids in calls]
    answers = [Message("tool", f"<{n}>", tool_call_id=i) for n, i in enumerate(results)]
    ids = prompt_of(qwen, Conversation([HISTORY[1], *asked, *answers])).ids
    assert "".join(re.findall(r"<(\d)>", qwen.tokenizer.decode(ids))) == expected


def test_a_result_is_never_read_as_another_calls(qwen):
    text = qwen.tokenizer.decode(prompt_of(qwen, Conversation(HISTORY[:4])).ids)
    assert text.index("holds no result for this call") < text.index(HISTORY[3].content)


def test_a_template_file_decides_the_format_however_it_was_saved(tiny_folders, tmp_path):
    file = tmp_path / "template.jinja"
    file.write_text(template_text("qwen3_coder"), "utf-8-sig", newline="\r\n")
    model = load_model(str(tiny_folders["smollm2"]), chat_template=file)
    text = model.tokenizer.decode(prompt_of(model, Conversation(HISTORY)).ids)
    assert model.format.name == "qwen-coder"
    assert text.startswith("<|im_start|>system\nBe brief.")


def test_a_format_that_the_template_does_not_write_is_taught_in_the_prompt(tiny_folders):
    model = load_model(str(tiny_folders["smollm2"]), tool_format="qwen-xml")
    text = model.tokenizer.decode(prompt_of(model, Conversation(HISTORY, [Tool(**TOOL)])).ids)
    for part in ("<function=tool_name>", "<function=dig>\n<parameter=cfg>", "first <b>", "depth"):
        assert part in text


@pytest.mark.parametrize(
    ("content", "tool_format", "message"),
    [
        (b"{{ messages }}", "hermes", "vLLM's name for 'qwen'. Choose from: qwen, "),
        (None, None, "No such file"),
        (b"{% if %}", None, "is unusable"),
        (b"\xff\xfe", None, "is unusable"),
        (b"", None, "has no chat template"),
        (b"Some text", None, "does not show a user's message"),
    ],
)
def test_a_bad_override_is_named(tiny_folders, tmp_path, content, tool_format, message):
    if content is not None:
        (tmp_path / "t.jinja").write_bytes(content)
    with pytest.raises(StartupError, match=message):
        load_model(str(tiny_folders["smollm2"]), tool_format, tmp_path / "t.jinja")
