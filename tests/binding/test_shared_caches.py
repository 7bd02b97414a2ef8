"""One buffer may be both the past and the present of an operator that is made to update it."""

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import runtime_is_at_least

ATTENTION = """(float[1,1,16] q, float[1,1,8] k, float[1,1,8] v, float[1,1,P,8] past_key,
        float[1,1,P,8] past_value, int32[1] lengths, int32 total)
    => (float[1,1,16] y, float[1,1,T,8] present_key, float[1,1,T,8] present_value) {
    attended, present_key, present_value = com.microsoft.GroupQueryAttention
        <num_heads=2, kv_num_heads=1> (q, k, v, past_key, past_value, lengths, total)
    %s }"""
PLAIN = models.build(ATTENTION % "y = Identity(attended)")


@pytest.mark.parametrize("kind", [np.asarray, ort.Tensor])
def test_attention_in_place_equals_plain_runs(kind):
    session, random = ort.Session(PLAIN), np.random.default_rng(0)
    key, value = (kind(np.zeros((1, 1, 16, 8), "f")) for _ in range(2))
    binding = session.bind(
        {"past_key": key, "past_value": value},
        {"y": "cpu", "present_key": key, "present_value": value},
    )
    past = dict.fromkeys(["past_key", "past_value"], np.zeros((1, 1, 0, 8), "f"))
    for step in range(4):
        sizes = {"q": 16, "k": 8, "v": 8}
        feed = {name: random.random((1, 1, size), "f") for name, size in sizes.items()}
        feed |= {"lengths": [step], "total": step + 1}
        y, past["past_key"], past["past_value"] = session.run(feed | past)
        for name, source in feed.items():
            binding.bind_input(name, source)
        binding.run()
        np.testing.assert_allclose(binding.outputs["y"], y, atol=1e-6)
    np.testing.assert_array_equal(np.asarray(key)[:, :, :4], past["past_key"])


@pytest.mark.skipif(not runtime_is_at_least(25), reason="this runtime has no TensorScatter")
def test_scatter_in_place():
    model = models.build(
        """(float[1,4,2] past, float[1,1,2] update, int64[1] at) => (float[1,4,2] present) {
            present = TensorScatter(past, update, at) }""",
        opset=24,
    )
    cache = np.zeros((1, 4, 2), "f")
    binding = ort.Session(model).bind({"past": cache, "update": [[[1, 2]]]}, {"present": cache})
    for at in 0, 2:
        binding.bind_input("at", [at])
        binding.run()
    assert cache.tolist() == [[[1, 2], [0, 0], [1, 2], [0, 0]]]


BLOCK = np.zeros((1, 1, 17, 8), "f")
CACHE = BLOCK[:, :, :16]
READS_THE_PAST = "sum = ReduceSum<keepdims=0>(past_key)  y = Add(attended, sum)"


@pytest.mark.parametrize(
    ("model", "inputs", "outputs"),
    [
        (PLAIN, {"past_key": CACHE}, {"present_value": CACHE}),
        (PLAIN, {"past_key": CACHE}, {"present_key": BLOCK}),
        (PLAIN, {"past_key": CACHE}, {"present_key": BLOCK[:, :, 1:]}),
        (PLAIN, {"past_key": CACHE, "past_value": CACHE}, {"present_key": CACHE}),
        (models.build(ATTENTION % READS_THE_PAST), {"past_key": CACHE}, {"present_key": CACHE}),
    ],
    ids=["another's", "longer", "shifted", "a second input", "read elsewhere"],
)
def test_any_other_overlap_is_refused(model, inputs, outputs):
    with pytest.raises(ort.InputError, match="overlapping"):
        ort.Session(model).bind(inputs, outputs)
