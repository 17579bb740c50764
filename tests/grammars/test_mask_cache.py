"""The cache of threads' masks is bounded, and keeps what is in use."""

from strictcall_grammars.masks import thread_masks


def test_a_mask_in_use_outlives_those_that_are_not(monkeypatch):
    monkeypatch.setattr(thread_masks, "_GENERATION", 4)
    cache = thread_masks._MaskCache()
    cache.put("in use", "its mask")
    for key in range(20):
        cache.put(key, f"mask {key}")
        assert cache.get("in use") == "its mask"
    assert cache.get(19) == "mask 19"
    assert [cache.get(key) for key in range(12)] == [None] * 12
