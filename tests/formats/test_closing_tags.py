"""A slip in a raw string's closing sequence is markup, and a file that holds such tags is data."""

import json
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from strictcall import Message, ToolCall
from strictcall_grammars.formats.patterns import VALUE_SLOT
from tests.support.families import KINDS_OF_TAGS, TAGGED, model_of
from tests.support.replies import spell
from tests.support.tools import STRING, tool
from tests.support.wishes import calls_of, eager_calls_of, events_of, reply_of

WRITE = tool(
    "write",
    {
        **dict.fromkeys(["path", "text", "mode"], STRING),
        "tags": {"type": "array", "items": STRING},
        "dry": {"type": "boolean"},
        "note": {"type": ["string", "null"]},
        "unit": {"enum": ["kb", "mb"]},
    },
    ["path"],
)
MODES = {"default": {}, "nearest": {"on_conflict": "nearest"}, "loose": {"constrain": False}}


class Markup:
    """The parts of a format's calls to `write`."""

    def __init__(self, name):
        self.model = model = model_of(name)
        self._head, self.tail = VALUE_SLOT.split(re.sub("[~!]", "", model.format.parameter[0]))
        self.before, self.closer, self.after = re.split("(</.*>)", self.tail)
        two = spell(model, *[("write", {"key": "value"})] * 2)
        self.opening, self.between, self.closing = two.split(f"{self.head('key')}value{self.tail}")

    def head(self, key):
        return self._head.replace("$key", key)

    def translated(self, text):
        """From Qwen's tags. A format with no line break before its tag loses the one after."""
        parts = {
            "</function>\n</tool_call>\n<tool_call>\n<function=write>\n": self.between,
            "<tool_call>\n<function=write>\n": self.opening,
            "</function>\n</tool_call>": self.closing,
            "\n</parameter>\n": self.tail,
            "</parameter>\n": self.closer + self.after * bool(self.before),
        }
        return re.sub(
            "|".join([*parts, r"<parameter=(\w+)>\n"]),
            lambda match: parts.get(match[0]) or self.head(match[1]),
            text,
        )

    def calls(self, *wishes, **fields):
        return calls_of(reply_of(self.model, wishes, [WRITE], thinking=False, **fields))

    def eager_calls(self, *wishes, **fields):
        fields |= {"thinking": False, "eager": True}
        return eager_calls_of(events_of(self.model, wishes, [WRITE], **fields))


@pytest.fixture(params=TAGGED)
def markup(request):
    return Markup(request.param)


@pytest.fixture(params=KINDS_OF_TAGS)
def kind(request):
    return Markup(request.param)


PATH, TEXT, END = "<parameter=path>\na.txt", "<parameter=text>\nhi", "</function>\n</tool_call>"
START, CLOSE = "<tool_call>\n<function=write>\n", "\n</parameter>\n"
ONE, BOTH = {"path": "a.txt"}, {"path": "a.txt", "text": "hi"}
# Reported against other servers, for Qwen's models.
FIELD_CASES = {
    "no-newline-before-close": (f"{PATH}</parameter>\n{TEXT}{CLOSE}", [BOTH]),
    "no-newline-swallows-next-call": (
        f"{PATH}{CLOSE}{TEXT}</parameter>\n{END}\n{START}<parameter=path>\nb.txt{CLOSE}",
        [BOTH, {"path": "b.txt"}],
    ),
    "no-newline-last-value": (f"{PATH}</parameter>\n", [ONE]),
    "dropped-close-before-parameter": (f"{PATH}\n{TEXT}{CLOSE}", [BOTH]),
    "dropped-close-before-function": (f"{PATH}\n", [ONE]),
    "blank-line-between": (f"{PATH}{CLOSE}\n{TEXT}{CLOSE}", [BOTH]),
    "repeated-parameter": (f"{PATH}{CLOSE}{PATH}{CLOSE}", [ONE]),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", FIELD_CASES)
def test_a_slip_from_the_field_gives_the_call_that_was_meant(markup, case, mode):
    body, meant = FIELD_CASES[case]
    calls = markup.calls(markup.translated(START + body + END), **MODES[mode])
    assert calls == [("write", values) for values in meant]


# Each gives the text between a value and the next tag.
SLIPS = {
    "none": lambda m, key: m.tail,
    "no line break before": lambda m, key: m.closer + m.after,
    "no line break after": lambda m, key: m.before + m.closer,
    "no line breaks": lambda m, key: m.closer,
    "blank line": lambda m, key: m.tail + "\n",
    "trailing space": lambda m, key: f"{m.before}{m.closer} {m.after}",
    "indented next tag": lambda m, key: f"{m.before}{m.closer}\n    ",
    "indented tags": lambda m, key: f"{m.before and m.before + '  '}{m.closer}\n\t",
    "shortened": lambda m, key: f"{m.before}{m.closer[:-4]}>{m.after}",
    "lost letter": lambda m, key: f"{m.before}{m.closer[:-4]}{m.closer[-3:]}{m.after}",
    "plural": lambda m, key: f"{m.before}{m.closer[:-1]}s>{m.after}",
    "lost bracket": lambda m, key: f"{m.before}{m.closer[:-1]}{m.after}",
    "lost slash": lambda m, key: m.tail.replace("/", ""),
    "named after its key": lambda m, key: f"{m.before}</{key}>{m.after}",
    "doubled": lambda m, key: m.tail + m.closer + m.after,
    "omitted": lambda m, key: "\n",
}
values = st.sampled_from(["a.txt", "x = 1.", "if a < b:\n    pass", "<b>北京</b>", "😀", "two\n"])
members = st.lists(
    st.tuples(st.sampled_from(["text", "mode", "note"]), values, st.sampled_from(list(SLIPS))),
    max_size=2,
    unique_by=lambda member: member[0],
)
paths = st.tuples(st.just("path"), values, st.sampled_from(list(SLIPS)))
slipped_calls = st.builds(
    lambda path, others, repeats: [path, *others, *[path] * repeats], paths, members, st.booleans()
).flatmap(st.permutations)


def with_slips(markup, calls):
    bodies = (
        "".join(markup.head(key) + value + SLIPS[slip](markup, key) for key, value, slip in call)
        for call in calls
    )
    return markup.opening + markup.between.join(bodies) + markup.closing


@pytest.mark.parametrize("name", TAGGED)
@settings(max_examples=10)
@given(st.lists(slipped_calls, min_size=1, max_size=2))
def test_any_slips_give_the_calls_that_were_meant(name, calls):
    markup = Markup(name)
    # Without its framing, a value's own last line break would be the framing.
    ends = [(value, SLIPS[slip](markup, key)) for call in calls for key, value, slip in call]
    assume(not (markup.before and any(v[-1] == "\n" and end[0] != "\n" for v, end in ends)))
    meant = [("write", {key: value for key, value, _ in call}) for call in calls]
    assert markup.calls(with_slips(markup, calls)) == meant
    assert markup.eager_calls(with_slips(markup, calls)) == meant
    assert markup.calls(with_slips(markup, calls), constrain=False) == meant


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_is_markup_under_the_full_mask_too(kind, slip):
    def call(unit, slip):
        return [("unit", unit, "none"), ("path", "a.txt", slip), ("text", "hi", slip)]

    halfway = [*call("kb", "none")[:2], call("kb", slip)[2]]
    wishes = [call("gb", slip), call("kb", slip), halfway, call("kb", "none")]
    wishes = (with_slips(kind, [one]) for one in wishes)
    calls = kind.calls(*wishes, on_conflict="nearest", told=["No."])
    assert calls == [("write", BOTH | {"unit": "kb"})]


@pytest.mark.parametrize("name", ["qwen-xml", "deepseek-v3.2"])
@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_after_a_value_that_is_no_free_string(name, slip):
    kind = Markup(name)
    wish = spell(kind.model, call := ("write", {"dry": True, "tags": ["a"], "unit": "kb"} | ONE))
    for key in ("dry", "tags", "unit"):
        at = wish.index(kind.tail, re.search(rf"\b{key}\b", wish).end())
        slipped = wish[:at] + SLIPS[slip](kind, key) + wish[at + len(kind.tail) :]
        assert kind.calls(slipped, wish) == [call]


def test_without_masks_the_last_of_a_keys_values_stands(markup):
    wish = with_slips(markup, [[("path", "b.txt", "none"), ("path", "a.txt", "none")]])
    assert markup.calls(wish, constrain=False) == [("write", ONE)]


def test_a_key_with_two_values_is_declined(markup):
    wish = with_slips(markup, [[("path", "a.txt", "none"), ("path", "b.txt", "none")]])
    reply = reply_of(markup.model, [wish], [WRITE], thinking=False)
    (conflict,) = reply.conflicts
    assert not reply.message.tool_calls
    assert (conflict.pointer, conflict.wanted, conflict.outcome) == ("/path", "b.txt", "declined")


def passages(markup):
    """What would end the string `text`, if nothing showed that it is data."""
    return {
        "flawless next parameter": f"{markup.tail}{markup.head('mode')}w",
        "flawless end": markup.tail + markup.closing,
        "whole call": spell(markup.model, ("write", {"path": "b.txt", "mode": "w"})),
        "near miss": f"{markup.closer}\n\n  {markup.head('mode')}w",
        "opener": f"\n{markup.head('mode')}w",
        "call's end": f"\n{markup.closing}",
    }


PLACES = {
    "start": "{}\nThat is how a call is written.\n",
    "middle": "# Notes on the format\n\nIt goes 😀 像这样{}\nThat is how a call is written.\n",
    "end": "# Notes on the format\n\nIt goes like this{}",
}
READERS = {
    "plain": str,
    "JSON": lambda text: json.dumps({"content": text}),
    "numbered": lambda text: "\n".join(f"{n:6}\t{x}" for n, x in enumerate(text.split("\n"), 1)),
}


def after_reading(result):
    return [
        Message("user", "Copy notes.md to a.txt."),
        Message("assistant", "", [ToolCall("1", "read", '{"path": "notes.md"}')]),
        Message("tool", result, tool_call_id="1"),
    ]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("passage", passages(Markup("minimax-m2")))
def test_a_file_that_holds_the_tags_is_copied_whole(markup, passage, place):
    text = PLACES[place].format(passages(markup)[passage])
    call = ("write", {"path": "a.txt", "text": text})
    assert markup.calls(spell(markup.model, call), asked=after_reading(text)) == [call]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("reader", READERS)
def test_such_a_file_is_known_in_any_readers_spelling_and_streams_whole(kind, reader, place):
    text = "".join(PLACES[place].format(passage) for passage in passages(kind).values())
    call, asked = ("write", {"text": text, "path": "a.txt"}), after_reading(READERS[reader](text))
    wish, fields = spell(kind.model, call), {"asked": asked, "max_tokens": 1000}
    assert kind.eager_calls(wish, **fields) == [call]
    assert kind.calls(wish, constrain=False, **fields) == [call]


def test_a_slip_after_such_a_file_is_still_markup(markup):
    text = PLACES["middle"].format(passages(markup)["flawless end"])
    wish = with_slips(markup, [[("text", text, "doubled"), ("path", "a.txt", "omitted")]])
    assert markup.calls(wish, asked=after_reading(text)) == [("write", ONE | {"text": text})]


SHOWN = "A line that is long enough to be told from any other. " * 9


@pytest.mark.parametrize(
    "text", [SHOWN, "One" + SHOWN[1:], SHOWN[-5:], ""], ids=["same", "edited", "its end", "empty"]
)
def test_an_example_in_the_system_prompt_is_made_as_a_call(markup, text):
    shown, call = (("write", {"text": t, "path": "notes/for/today.txt"}) for t in (SHOWN, text))
    system = Message("system", f"Call it like this:\n{spell(markup.model, shown)}\nNo other way.")
    assert markup.calls(spell(markup.model, call), asked=[system, Message("user", "Go")]) == [call]


NEW_FILES = {
    "XML": (
        '<tool>\n  <function name="f">\n    <parameter name="a">1</parameter>\n'
        '    <parameter name="b">2</parameter>\n  </function>\n</tool>\n'
    ),
    "XML at the margin": (
        "<function>\n<parameter>\na\n</parameter>\n<parameter>\nb\n</parameter>\n</function>"
    ),
    "XML that ends in one": '<invoke id="1">\n<parameter name="a">1</parameter>\n</invoke>',
    "XML that ends in the other": '<function id="1">\n<parameter>\n1\n</parameter>\n</function>',
    "nested XML": "<function>\n<function>\n<parameter/>\n</function>\n</function>\n",
    "a piece of XML": "a = 1\n  </function>\n  </invoke>\n  <next/>",
    "HTML": '<object>\n<param name="a"></param>\n</object>\n<pre>a</pre>',
    "an element named as the key": "<svg>\n<text>a</text>",
    "prose": "End it with `</parameter>`, then `</function>` or `</invoke>`, or </arg_value>.",
}


@pytest.mark.parametrize("file", NEW_FILES)
def test_a_new_file_with_elements_of_its_own_arrives_whole(markup, file):
    call = ("write", {"text": NEW_FILES[file], "path": "a.txt"})
    assert markup.eager_calls(spell(markup.model, call)) == [call]
