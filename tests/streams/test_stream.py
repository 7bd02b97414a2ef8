import asyncio
import copy
import pickle

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import FOREVER, assert_same, f32, in_subprocess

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


def cached_sums(past="batch,2,past", present="batch,2,total", names=("past_key_values", "present")):
    """Appends each row's tokens to a cache, and gives the sum of all that the row has seen."""
    model = models.proto(
        f"""(float[batch,length] tokens, float[{past}] old) => (float[batch] sums, float[{present}] new)
        <int64[1] one = {{1}}, int64[2] inner = {{1, 2}}> {{
            head = Unsqueeze(tokens, one)  heads = Concat<axis=1>(head, head)
            new = Concat<axis=2>(old, heads)  sums = ReduceSum<keepdims=0>(new, inner) }}"""
    )
    old, new = (f"{name}.0.key" for name in names)
    graph = model.graph
    graph.input[1].name = graph.node[2].input[0] = old
    graph.output[1].name = graph.node[2].output[0] = graph.node[3].input[0] = new
    return model.SerializeToString()


def halves(outputs):
    return (outputs["sums"] / 2).tolist()


@pytest.mark.parametrize(
    "model",
    [
        cached_sums(),
        cached_sums("?,2,?", "?,2,?"),
        cached_sums("batch,2,length", "batch,2,length"),
        cached_sums("batch_size,2,cached", names=("past", "present")),
    ],
    ids=["named", "unnamed", "one name for all lengths", "other names"],
)
def test_a_cache_is_found_and_starts_empty(model):
    stream = ort.Session(model).stream()
    before = stream.state
    for rows in [[1, 2], [3, 4]], [[5]], [[1], [2], [3]]:
        with pytest.raises(ort.InputError, match="tokens"):
            stream(["a"])
        totals = np.sum(rows, axis=1)
        assert halves(stream(rows)) == totals.tolist()
        assert halves(stream([[10]] * len(rows))) == (totals + 10).tolist()
        shapes = {cache.shape for cache in stream.state.values()}
        assert shapes == {(len(rows), 2, len(rows[0]) + 1)}
        if len(rows) == 1:
            stream.state = before
        else:
            stream.reset()


def test_what_cannot_be_told_is_named():
    two_lengths = ort.Session(cached_sums("batch,heads,past"))
    with pytest.raises(ort.InputError, match="dimension 'heads' it needs initial= or dims="):
        two_lengths.stream()
    assert halves(two_lengths.stream(dims={"heads": 2})([[4]])) == [4]
    with pytest.raises(ort.InputError, match=r"state=\{output: input\}.*'y0'.*'x0'"):
        ort.Session(models.relus(1)).stream()
    with pytest.raises(ort.InputError, match="axis 0 it needs initial="):
        ort.Session(models.relus(1, "?,16")).stream({"y0": "x0"})
    assert ort.Session(models.decoder()).stream()([1]).keys() == ["logits"]


def test_rewinding_reordering_and_branching():
    stream = ort.Session(cached_sums()).stream()
    stream([[1], [2]])
    saved, branch = stream.state, copy.copy(stream)
    stream.reorder([1, 1, 0])
    assert halves(stream([[10], [20], [30]])) == [12, 22, 31]
    twig = copy.deepcopy(stream)
    stream.reorder(np.array([2]))
    assert halves(stream([[100]])) == [131] and halves(stream([[100]])) == [231]
    sibling = copy.copy(stream)
    assert halves(stream([[1]])) == [232] and halves(sibling([[2]])) == [233]
    assert halves(twig([[0]] * 3)) == [12, 22, 31] and halves(branch([[5], [5]])) == [6, 7]
    stream.state = saved
    saved["past_key_values.0.key"][:] = 99
    assert halves(stream([[0], [0]])) == [1, 2]

    for rows in [2], [-1], [0.5], [[0]], [True, False], "0":
        with pytest.raises(ort.InputError, match="rows"):
            stream.reorder(rows)
    for state, words in ({}, "lacks"), ({"other": 1}, "no state input"), ([1], "dict"):
        with pytest.raises(ort.InputError, match=words):
            stream.state = state
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(stream)
    assert halves(stream([[0], [0]])) == [1, 2]


def test_reordering_any_kind_of_tensor():
    model = models.build("""(string[2,1] text, float[2,1] x, float[2,1] last, optional(float[2,1]) none)
        => (string[2,1] same, float[2,1] x, optional(float[2,1]) still) {
            same = Identity(text)  still = Identity(none) }""")
    pairs = {"same": "text", "x": "last", "still": "none"}
    stream = ort.Session(model).stream(pairs, {"text": [["a"], ["b"]]})
    stream([[1], [2]])
    with pytest.raises(ort.InputError, match="Give axis="):
        stream.reorder([1, 0])
    stream.reorder([1, 0], axis=0)
    text, last, none = stream.state.values()
    assert (text.tolist(), last.tolist(), none) == ([["b"], ["a"]], [[2], [1]], None)


def test_a_with_block_closes_the_stream_but_not_its_branch():
    with ort.Session(cached_sums()).stream() as stream:
        stream([[1]])
        branch = copy.copy(stream)
    with pytest.raises(ort.RunError, match="closed"):
        stream([[1]])
    assert halves(branch([[1]])) == [2]


def test_a_branch_closes_with_the_session():
    with ort.Session(cached_sums()) as session:
        branch = copy.copy(session.stream())
    with pytest.raises(ort.RunError, match="closed"):
        branch([[1]])


@in_subprocess(quiet=True)
def test_run_async():
    model = models.build("""(int64 steps, int64 start) => (int64 total) <int64 one = {1}, bool yes = {1}> {
        total = Loop(steps, yes, start) <body = body (int64 i, bool go, int64 sum)
            => (bool again, int64 next) { again = Identity(go)  next = Add(sum, one) }> }""")
    stream = ort.Session(model).stream({"total": "start"})

    async def main():
        for total in range(2, 12, 2):
            assert (await stream.run_async([2]))[0] == total
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(stream.run_async([FOREVER]), 0.02)
            with pytest.raises(ort.RunTimeout):
                await stream.run_async([FOREVER], timeout=0.01)
            assert stream([0])[0] == total
        assert halves(await ort.Session(cached_sums()).stream().run_async([[[3]]])) == [3]

    asyncio.run(main())


def test_state_that_is_assigned_before_the_first_feed_is_kept():
    model = models.build("""(float[batch] x, float[batch] total, float[1] offset)
        => (float[batch] y, float[batch] new_total, float[1] new_offset) {
            new_total = Add(total, x)  y = Add(new_total, offset)  new_offset = Neg(offset) }""")
    session = ort.Session(model)
    assigned = session.stream()
    assigned.state = assigned.state | {"offset": [100]}
    handed_over = session.stream(initial=assigned.state)
    for stream in assigned, handed_over:
        assert stream([1, 2])["y"].tolist() == [101, 102]
        assert stream([1, 2])["y"].tolist() == [-98, -96]
    handed_over.reset()
    assert handed_over([5])["y"].tolist() == [105]


def adding(pairs):
    """Adds x to each state. `pairs` is {input: output}."""
    inputs, outputs = (
        "".join(f", float[1] {name}" for name in side) for side in (pairs, pairs.values())
    )
    nodes = " ".join(f"{output} = Add({name}, x)" for name, output in pairs.items())
    return models.build(f"(float[1] x{inputs}) => (float[1] y{outputs}) {{ y = Neg(x) {nodes} }}")


@pytest.mark.parametrize(
    "pairs",
    [
        {"h": "hn", "c": "cn"},
        {"h0": "hn", "c0": "cn"},
        {"in_cache0": "out_cache0", "in_n_layer_self_k_cache": "out_n_layer_self_k_cache"},
        {"input_states_1": "output_states_1", "input_h": "output_h"},
        {"cache_last_channel": "cache_last_channel_next", "cache_len": "cache_next_len"},
    ],
)
def test_the_names_of_speech_models_pair(pairs):
    stream = ort.Session(adding(pairs)).stream()
    stream([2])
    assert stream.state == dict.fromkeys(pairs, 2)


def test_names_that_only_look_alike_do_not_pair():
    with pytest.raises(ort.InputError, match="do not tell"):
        ort.Session(adding({"input_lengths": "output_lengths", "in_1": "out_1"})).stream()


def test_length_and_rewind_of_a_bare_cache():
    stream = ort.Session(cached_sums()).stream()
    assert stream.length == 0
    stream([[1, 2, 3]])
    stream.rewind(2)
    assert stream.length == 1 and halves(stream([[10]])) == [11]
    with pytest.raises(ort.InputError, match="cache that grows"):
        ort.Session(adding({"h": "hn"})).stream().rewind(1)
