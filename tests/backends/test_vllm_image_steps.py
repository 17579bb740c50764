"""Our sharing neither cuts an image that must be read whole, nor keeps one waiting."""

import pytest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.sampling_params import SamplingParams
from vllm.v1.core.encoder_cache_manager import EncoderCacheManager
from vllm.v1.request import Request

from strictcall.backends.vllm.seam import OWNER_KEY
from tests.backends.test_vllm_fairness import CPU, GPU, simulation

__all__ = ["simulation"]

IMAGE, TEXT = 280, 50  # tokens


@pytest.fixture
def seeing(simulation):
    def seeing(*costs, room=2048, whole=True, **arguments):
        engine = simulation(*costs, disable_chunked_mm_input=whole, **arguments)
        engine.scheduler.max_num_encoder_input_tokens = room
        engine.scheduler.encoder_cache_manager = EncoderCacheManager(room)
        return engine

    return seeing


def show(engine, owner, images, text=TEXT):
    """Each image follows that much text."""
    id_, stride = f"images-{next(engine._ids)}", text + IMAGE
    features = [
        MultiModalFeatureSpec(None, "image", f"{id_}-{n}", PlaceholderRange(start, IMAGE))
        for n, start in enumerate(range(text, images * stride, stride))
    ]
    sampling = SamplingParams(max_tokens=10, ignore_eos=True, extra_args={OWNER_KEY: owner})
    request = Request(id_, [1] * (images * stride + TEXT), sampling, None, mm_features=features)
    engine.scheduler.add_request(request)
    return request


def cuts(engine, request):
    """The ends of its chunks that fall inside an image."""
    places, end = [one.mm_position for one in request.mm_features], 0
    ends = [end := end + step.get(request.request_id, 0) for step in engine.steps]
    return [end for end in ends if any(0 < end - one.offset < one.length for one in places)]


@pytest.mark.parametrize("costs", [CPU, GPU])
@pytest.mark.parametrize("owners", [[None], ["a"], ["a", "a", "a", "b"]])
def test_no_image_is_cut(seeing, costs, owners):
    engine = seeing(costs)
    requests = [show(engine, owner, 8) for owner in owners * 4]
    engine.seconds(*requests)
    assert not any(cuts(engine, one) or one.num_preemptions for one in requests)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("room", [IMAGE, 2048])
def test_an_image_does_not_wait_for_another_keys_backlog_of_images(seeing, whole, room):
    engine = seeing(room=room, whole=whole)
    alone = engine.seconds(show(engine, "b", 1))
    backlog = [show(engine, "a", 10) for _ in range(20)]
    for _ in range(3):
        engine.step(5)
        assert engine.seconds(show(engine, "b", 1)) < 3 * alone
    assert not backlog[-1].is_finished()
    engine.seconds(*backlog)


def test_a_backlogs_image_is_read_beside_a_key_that_never_stops(seeing):
    engine = seeing()
    other = engine.add("b", reply=4000)
    engine.seconds(*(show(engine, "a", 10) for _ in range(5)))
    assert not other.is_finished()


def test_a_backlog_of_text_still_has_short_steps(seeing):
    engine = seeing()
    engine.many("a", 30, prompt=3000, reply=1)
    engine.step(20)
    assert max(sum(step.values()) for step in engine.steps) < IMAGE


def test_nobody_is_preempted_for_a_request_that_waits_for_the_encoder(seeing):
    engine = seeing(GPU, room=IMAGE, whole=False)
    running = [*engine.many("a", 5, prompt=100, reply=50), show(engine, "a", 12)]
    engine.step(5)
    engine.seconds(show(engine, "b", 1, text=0), *running)
    assert not any(request.num_preemptions for request in running)


def test_an_image_that_no_chunk_can_hold_is_still_read(seeing):
    engine = seeing(GPU, long_prefill_token_threshold=IMAGE // 2)
    other = engine.add(None, reply=100)
    engine.seconds(show(engine, None, 2))
    assert not other.is_finished()
