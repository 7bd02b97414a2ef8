import numpy as np
import pytest

import ort_cffi as ort

import models
from support import FOREVER, assert_same, f32

CACHE = {"new_keys": "keys", "new_values": "values"}


def test_silero_matches_a_manual_loop(silero, official):
    theirs, state = official.InferenceSession(silero), np.zeros((2, 1, 128), "f")
    stream = ort.Session(silero).stream({"stateN": "state"}, {"state": state})
    hum = np.sin(np.arange(576 * 40, dtype="f") ** 1.3 / 50).reshape(40, 1, 576)
    seen = set()
    for chunk in hum:
        expected, state = theirs.run(None, {"input": chunk, "state": state, "sr": np.array(16000)})
        assert_same(stream.run({"input": chunk, "sr": 16000})["output"], expected)
        seen.add(expected.item())
    assert len(seen) > 30
    assert_same(stream.state["state"], state)


def test_growing_cache_reset_and_failure():
    session = ort.Session(models.decoder())
    streams = [session.stream(CACHE, dims={"past": 0}) for _ in range(2)]
    for _ in range(2):
        caches = [[np.zeros((0, 16), "f")] * 2 for _ in streams]
        for step in range(20):
            for offset, stream in enumerate(streams):
                token = [(step + offset) % 16]
                expected, *caches[offset] = session(token, *caches[offset])
                (logits,) = stream(token)
                assert_same(logits, expected)
                for bad in (
                    {"token": [99]},
                    {"token": [0.5]},
                    {},
                    {"token": token, "keys": expected},
                ):
                    with pytest.raises(ort.OrtError):
                        stream.run(bad)
        assert streams[0].state["keys"].shape == (20, 16)
        for stream in streams:
            stream.reset()


@pytest.mark.parametrize("size", [2, 100_000])
def test_state_is_not_shared_with_the_caller(size):
    session = ort.Session(
        models.build("(float[N] x, float[N] s) => (float[N] t) { t = Add(s, x) }")
    )
    start, one = np.ones(size, "f"), np.ones(size, "f")
    stream = session.stream({"t": "s"}, {"s": start})
    start[:] = stream.state["s"][:] = 50
    for total in 2, 3, 4:
        (result,) = stream(one)
        assert (result == total).all()
        result[:] = 50


def test_zeros_by_default_and_many_states():
    model, state = models.counters(32)
    stream = ort.Session(model).stream(state)
    for step in range(1, 5):
        outputs = stream.run([np.ones((1, 16), "f")], None if step % 2 else ["next31", "y"])
        assert outputs["y"][0, 0] == -step
    assert outputs["next31"][0, 0] == 4


def test_state_that_is_a_sequence_a_string_or_an_input():
    model = models.build("""(float[1] x, string[1] word, seq(float[]) all, string[1] text, float[1] last)
        => (seq(float[]) more, string[1] longer, float[1] x, float[1] rise) {
            more = SequenceInsert(all, x)  longer = StringConcat(text, word)  rise = Sub(x, last) }""")
    stream, x = ort.Session(model).stream({"more": "all", "longer": "text", "x": "last"}), f32(0)
    for value in 1, 4, 9:
        x[0] = value
        (rise,) = stream(x, ["ab"])
    assert rise == 5
    assert_same(
        list(stream.state.values()),
        [[f32(1), f32(4), f32(9)], np.array(["ababab"], object), f32(9)],
    )


def test_timeout_leaves_the_state():
    stream = ort.Session(models.counting_loop()).stream({"total": "steps"}, {"steps": FOREVER})
    with pytest.raises(ort.RunTimeout):
        stream.run(timeout=0)
    assert stream.state["steps"] == FOREVER


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([CACHE], "needs initial= or dims="),
        ([{"new_key": "keys"}], "Did you mean 'new_keys'"),
        ([{"new_keys": "key"}], "Did you mean 'keys'"),
        ([{"logits": "token"}], "wants tensor.int64"),
        ([{"new_keys": "keys", "new_values": "keys"}], "once"),
        ([CACHE, {"new_keys": 1}], "no state input 'new_keys'"),
        ([{"new_keys": "keys"}, {"keys": f32(1)}], "shape"),
    ],
)
def test_bad_state(arguments, words):
    with pytest.raises(ort.InputError, match=words):
        ort.Session(models.decoder()).stream(*arguments)
