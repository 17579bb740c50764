"""The tokens of each pass are counted, though vLLM merges the outputs that wait for a reader."""

from types import SimpleNamespace

from vllm.outputs import CompletionOutput, RequestOutput
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.output_processor import RequestOutputCollector

from strictcall.backends.vllm.passes import PassCounter


def test_merged_outputs_keep_their_passes_and_other_requests_their_queue():
    queues = []
    processor = SimpleNamespace(add_request=lambda *arguments: queues.append(arguments[-1]))
    counter, queue = PassCounter(processor), RequestOutputCollector(RequestOutputKind.DELTA, "a")
    with counter.watching("a", True) as sizes, counter.watching("b", False):
        for name in "ab":
            processor.add_request(SimpleNamespace(external_req_id=name), None, None, 0, queue)
        for tokens in ([1], [2, 3, 4], [5, 6]):
            completion = CompletionOutput(0, "", tokens, None, None)
            queues[0].put(RequestOutput("a", None, [], None, [completion], False))
    assert (sizes, queue.get_nowait().outputs[0].token_ids) == ([1, 3, 2], [1, 2, 3, 4, 5, 6])
    assert queues[1] is queue
