"""vLLM's engine in this process, one step at a time, around a tiny scripted model."""

import json
import os
from dataclasses import dataclass, field, replace

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from vllm.inputs import tokens_input
from vllm.v1.engine.llm_engine import LLMEngine

from strictcall.backends.hardware import vllm_environment
from strictcall.backends.step_costs import Prices
from strictcall.backends.vllm.arguments import engine_arguments, engine_config
from strictcall.backends.vllm.backend import sampling_params
from strictcall.backends.vllm.planner import Planner
from strictcall.backends.vllm.seam import Seam
from strictcall.config import Config
from strictcall.conversation import Conversation, Message, Sampling, Tool, ToolChoice
from strictcall.engine.engine import Engine
from strictcall.model.files import load_model
from strictcall_bench.drafts import NoWeights
from strictcall_grammars.spec import FullMask
from tests.support.judge import assert_valid
from tests.support.models import QWEN_MARKERS, QWEN_SPECIAL, save_random_model, template_text
from tests.support.scripted import TRACE, script_message

SCHEMA = {
    "type": "object",
    "properties": {"room": {"enum": ["hall", "attic"]}, "on": {"type": "boolean"}},
    "required": ["room", "on"],
}
ARGUMENTS = {"room": "attic", "on": True}
FORBIDDEN = 0  # "!", which no call of that schema holds.
FREE, DEAR = Prices(0.02), Prices(0.02, step=1000)
LATE = Prices(0.001, wait=1000, late=0)


def byte_tokenizer():
    """Triton's interpreter takes time in proportion to the vocabulary."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({text: n for n, text in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(QWEN_SPECIAL)
    backend.add_tokens([AddedToken(text, normalized=False) for text in QWEN_MARKERS])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", chat_template=template_text("qwen2_5")
    )


def save_tiny_model(folder):
    """Left alone, random weights would fill a call with spaces and escapes."""
    return save_random_model(
        folder, byte_tokenizer(), lambda text: -20 if text.isspace() or text == "\\" else 0
    )


@dataclass
class Reply:
    id: str
    tokens: list = field(default_factory=list)
    finish: str | None = None


class Driver:
    def __init__(self, folder, dtype="float32", **engine_args):
        os.environ.update(vllm_environment() | {TRACE: str(folder / "trace")})
        self.model = load_model(str(folder))
        engine_args["worker_cls"] = "tests.support.scripted_worker.ScriptedWorker"
        config = Config(str(folder), "vllm", dtype, max_model_len=4096, engine_args=engine_args)
        self.config = engine_config(engine_arguments(self.model, config))
        self.llm = LLMEngine.from_vllm_config(self.config, disable_log_stats=True)
        self.core = self.llm.engine_core.engine_core
        self.scheduler, self._engine = self.core.scheduler, Engine(self.model, NoWeights())
        self.prices, self.steps, self._replies = FREE, [], {}
        self.scheduler._timer.costs.prices = lambda requests: self.prices
        schedule, draft_late = self.scheduler.schedule, self.scheduler._draft_late

        def recording(*args, **kwargs):
            output = schedule(*args, **kwargs)
            if output.num_scheduled_tokens:
                self.steps.append({"overlaps": bool(self.core.batch_queue), "drafts": {}})
                note_drafts(output)
            return output

        def note_drafts(output):
            drafts = output.scheduled_spec_decode_tokens
            self.steps[-1]["drafts"] = {id_: list(draft) for id_, draft in drafts.items()}

        def recording_late(output, finish):
            filled = draft_late(output, finish)
            note_drafts(output)
            self.steps[-1]["is_late"] = True
            return filled

        self.scheduler.schedule, self.scheduler._draft_late = recording, recording_late
        vocabulary = self.model.vocabulary
        text = self.model.format.write([("lamp", json.dumps(ARGUMENTS))])
        self.call = [*vocabulary.encode_marked(text), min(vocabulary.stop_ids)]

    def planner_with_graphs(self, length):
        """A CPU has none, and so would never fill drafts up."""
        seam = self.scheduler.seam
        return Planner(length, 512, [length], seam.speculator_tokens, filler=self.call[-1])

    def ask_for_call(self, wants_forbidden=False, is_scripted=True, **options):
        """With `wants_forbidden`, the model likes that token best at every step."""
        steps = [[[FORBIDDEN, 9], [t, 0]] if wants_forbidden else t for t in self.call]
        question = f"Turn the attic's lamp on. {script_message(steps) if is_scripted else ''}"
        choice = ToolChoice("required", parallel=False)
        return self.ask(question, [Tool("lamp", None, SCHEMA)], choice, **options)

    def ask(self, text, *tools, has_drafts=True, max_tokens=150, owner=None, **sampling):
        conversation = Conversation(
            [Message("user", text)],
            *tools,
            sampling=Sampling(**{"temperature": 0} | sampling),
            max_tokens=max_tokens,
            owner=owner,
        )
        job = self._engine._prepare(conversation)
        start = replace(job.start, full_mask=FullMask.REPLY)
        job = replace(job, start=start, sources=job.sources if has_drafts else None)
        id_ = str(len(self._replies))
        reply = self._replies[id_] = Reply(id_)
        self.llm.add_request(id_, tokens_input(job.ids), sampling_params(job, Seam.of(self.config)))
        self.scheduler._indexer.submit(int).result()
        return reply

    def step(self):
        for output in self.llm.step():
            reply, (completion,) = self._replies[output.request_id], output.outputs
            reply.tokens += completion.token_ids
            reply.finish = completion.finish_reason

    def step_until(self, is_reached):
        for _ in range(2000):
            if is_reached():
                return
            self.step()
        raise AssertionError("the engine is stuck")

    def finish(self):
        """The steps that were taken since the last time."""
        self.step_until(lambda: not (self.scheduler.has_requests() or self.core.batch_queue))
        steps, self.steps = self.steps, []
        return steps

    def assert_valid_call(self, reply):
        text = self.model.tokenizer.decode(reply.tokens)
        assert reply.finish == "stop", text
        call = json.loads(text.partition("<tool_call>")[2].partition("</tool_call>")[0])
        assert call["name"] == "lamp"
        assert_valid(SCHEMA, json.dumps(call["arguments"]))
