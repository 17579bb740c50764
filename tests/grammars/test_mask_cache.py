"""The cache of threads' masks is bounded, and keeps what is in use."""

from strictcall_grammars.masks.recent import Recent


def test_a_mask_in_use_outlives_those_that_are_not():
    cache = Recent(4)
    cache.put("in use", "its mask")
    for key in range(20):
        cache.put(key, f"mask {key}")
        assert cache.get("in use") == "its mask"
    assert cache.get(19) == "mask 19"
    assert [cache.get(key) for key in range(12)] == [None] * 12
