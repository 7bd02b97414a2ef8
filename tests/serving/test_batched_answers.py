"""Each request gets what a run of its own would give."""

import itertools
import re
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import ort_cffi as ort

import models
from serving.batching import (
    RANDOM,
    Doubler,
    assert_like_single_runs,
    numbers,
    one_at_a_time,
    runs_saved,
    session_of,
    together,
    until,
)
from support import assert_same


@pytest.fixture(autouse=True)
def equal_run_times(monkeypatch):
    """Larger batches then always pay, so feeds merge however busy the machine is."""
    monkeypatch.setattr(
        "ort_cffi.serving.execution.perf_counter", itertools.count(0, 1e-4).__next__
    )


def on_x(body, output="float[N,L]"):
    return f"(float[N,L] x) => ({output} y) {{ {body} }}"


ROW_BY_ROW = [
    on_x("y = Neg(x)"),
    on_x("y = ReduceSum<keepdims=0>(x, one)", "float[N]"),
    on_x("y = Transpose(x)", "float[L,N]"),
    on_x("y = Cast<to=8>(x)", "string[N,L]"),
]
MIXING_ROWS = [
    on_x("m = ReduceMean(x, zero)  y = Sub(x, m)"),
    on_x("y = ReduceSum(x, zero)", "float[M,L]"),
    on_x("m = ReduceMax(x)  y = Sub(x, m)"),
    on_x("q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)"),
    on_x("n = Shape<end=1>(x)  f = Cast<to=1>(n)  y = Mul(x, f)"),
    on_x("y = NonZero(x)", "int64[A,B]"),
]
HEEDING_PADDING = [
    on_x("y = ReduceMean(x, one)", "float[N,1]"),
    on_x("y = Concat<axis=1>(x, x)", "float[N,M]"),
    on_x("m = ReduceMean(x, one)  y = Sub(x, m)"),
]


@settings(max_examples=150)
@given(
    graph=st.sampled_from(ROW_BY_ROW + MIXING_ROWS + HEEDING_PADDING),
    pad=st.sampled_from([None, 0]),
    max_rows=st.sampled_from([None, 1, 2, 5]),
    shapes=st.lists(st.tuples(st.integers(0, 7), st.integers(8, 11)), min_size=1, max_size=24),
    form=st.sampled_from([np.asarray, np.asfortranarray, np.ndarray.tolist, np.float64]),
    seed=st.integers(0, 100),
)
def test_any_feeds_give_what_single_runs_give(graph, pad, max_rows, shapes, form, seed):
    random = np.random.default_rng(seed)
    feeds = [{"x": random.integers(-999, 999, shape).astype("f")} for shape in shapes]
    feeds[-1] = [form(feeds[-1]["x"])]
    with ort.Batcher(session_of(graph), pad=pad, max_rows=max_rows, tolerance=0) as batcher:
        for _ in range(2):
            assert_like_single_runs(batcher, feeds)
    assert graph not in ROW_BY_ROW or not batcher.stats.stopped


def assert_merges(batcher, make_feeds, outputs=None):
    """Enough merges happen for some to go unchecked, and each gives the right results."""
    with batcher:
        until(
            lambda: batcher.stats.runs < batcher.stats.requests / 2,
            lambda: assert_like_single_runs(batcher, make_feeds(), outputs),
        )
    assert batcher.stats.stopped == ()


@pytest.mark.parametrize("graph", ROW_BY_ROW)
def test_lengths_are_padded_and_trimmed(graph):
    assert_merges(
        ort.Batcher(session_of(graph), pad=0),
        lambda: [{"x": numbers(1, length)} for length in range(200, 230)],
    )


def test_a_length_axis_is_found_without_its_name():
    session = session_of("(float[?,?] x) => (float[?,?] y) { y = Neg(x) }")
    assert_merges(
        ort.Batcher(session, pad={"x": 7}), lambda: [[numbers(2, n)] for n in range(200, 230)]
    )


def test_two_length_axes():
    session = session_of("(float[N,H,W] x) => (float[N,W,H] y) { y = Transpose<perm=[0,2,1]>(x) }")
    sizes = list(itertools.product(range(40, 44), repeat=2))
    assert_merges(ort.Batcher(session, pad=0), lambda: [[numbers(1, *each)] for each in sizes])


def test_lengths_do_not_merge_without_pad():
    with ort.Batcher(session_of(ROW_BY_ROW[0])) as batcher:
        for _ in range(5):
            assert_like_single_runs(batcher, [{"x": numbers(1, n)} for n in range(200, 230)])
    assert runs_saved(batcher) == 0


@pytest.mark.parametrize("graph", MIXING_ROWS)
@pytest.mark.parametrize("max_rows", [None, 3])
def test_a_model_that_mixes_rows_runs_each_feed_alone(graph, max_rows, caplog):
    with ort.Batcher(session_of(graph), max_rows=max_rows) as batcher:
        rows = 10 if max_rows else 2
        until(
            lambda: batcher.stats.stopped,
            lambda: assert_like_single_runs(batcher, [[numbers(rows, 8)] for _ in range(8)]),
        )
        runs = batcher.stats.runs
        assert_like_single_runs(batcher, [[numbers(rows, 8)] for _ in range(8)])
        assert batcher.stats.runs == runs + 8
    assert caplog.messages == [*batcher.stats.stopped]
    assert re.search("stopped merging and splitting feeds, because the '.*' node '.'", caplog.text)
    assert batcher.stats.runs == batcher.stats.requests


@pytest.mark.parametrize("graph", HEEDING_PADDING)
def test_a_model_that_heeds_padding_still_merges_equal_lengths(graph):
    with ort.Batcher(session_of(graph), pad=0, tolerance=0) as batcher:
        until(
            lambda: batcher.stats.stopped,
            lambda: assert_like_single_runs(batcher, [[numbers(1, n)] for n in range(200, 230)]),
        )
        saved = runs_saved(batcher)
        until(
            lambda: runs_saved(batcher) > saved + 20,
            lambda: assert_like_single_runs(
                batcher, [[numbers(1, 200 + n % 2)] for n in range(30)]
            ),
        )
    [reason] = batcher.stats.stopped
    assert "stopped padding" in reason


def test_one_odd_feed_changes_no_other_label():
    graph = on_x(
        "q, s, z = DynamicQuantizeLinear(x)  y = ArgMax<axis=1, keepdims=0>(q)", "int64[N]"
    )
    with ort.Batcher(session_of(graph)) as batcher:
        for odd in [3] * 10 + [1e9, np.inf, np.nan]:
            feeds = [[np.float32([[0, 1, 2]])]] * 30 + [[np.float32([[odd, 0, 0]])]]
            assert [labels.item() for (labels,) in together(batcher, feeds * 2)[:30]] == [2] * 30
    assert "'DynamicQuantizeLinear' node 'q'" in batcher.stats.stopped[0]


def test_outputs_that_do_not_mix_rows_still_merge():
    graph = "(float[N,2] x) => (float[N,2] y, float[N,2] z) { y = Neg(x)  z = Softmax<axis=0>(x) }"
    assert_merges(ort.Batcher(session_of(graph)), lambda: [[numbers(1, 2)]] * 30, ["y"])


def test_the_graph_tells_each_outputs_batch_axis():
    graph = """(float[?,2] x) => (float[?,?] y, float[?] same) {
        y = Transpose(x)  same = Constant<value_floats=[1.0, 2.0]>() }"""
    assert_merges(ort.Batcher(session_of(graph)), lambda: [[numbers(1, 2)] for _ in range(30)])


def test_a_switch_decides_which_branch_counts():
    graph = """(float[N,2] x, bool[1] mixes) => (float[N,2] y) { y = If(mixes) <
        then_branch = t () => (a) { a = Softmax<axis=0>(x) }, else_branch = e () => (b) { b = Neg(x) }> }"""
    batcher = ort.Batcher(session_of(graph))
    until(
        lambda: runs_saved(batcher) > 50 and batcher.stats.stopped,
        lambda: assert_like_single_runs(batcher, [[numbers(1, 2), [n > 15]] for n in range(30)]),
    )


def test_a_model_that_cannot_be_read_merges_only_if_vouched_for(tmp_path):
    one_at_a_time(models.relus(1), save_optimized=tmp_path / "model.ort")
    for session in one_at_a_time(tmp_path / "model.ort"), Doubler("N,16").session:
        feeds = [[abs(numbers(1, 16))] for _ in range(30)]
        batcher = ort.Batcher(session)
        until(lambda: batcher.stats.stopped, lambda: together(batcher, feeds))  # noqa: B023
        assert runs_saved(batcher) == 0
        assert_merges(ort.Batcher(session, independent_rows=True), lambda: feeds)  # noqa: B023


def test_the_graph_is_read_once_and_not_by_a_caller(monkeypatch):
    from ort_cffi.serving.independence import graphs

    threads, read = [], graphs.row_axes
    monkeypatch.setattr(
        graphs, "row_axes", lambda *args: threads.append(threading.get_ident()) or read(*args)
    )
    assert_merges(
        ort.Batcher(session_of(ROW_BY_ROW[0]), max_rows=9), lambda: [[numbers(1, 2)]] * 30
    )
    assert len(threads) == 1 and threads != [threading.get_ident()]


def test_a_length_that_cannot_be_told_is_checked_for_each_new_shortest_feed():
    """Pooling by 100 gives two columns for lengths 200 to 299, but one for 199."""
    graph = (
        "(float[N,1,L] x) => (float[N,1,M] y) { y = MaxPool<kernel_shape=[100], strides=[100]>(x) }"
    )
    batcher = ort.Batcher(session_of(graph), pad=-100)
    until(
        lambda: batcher.stats.runs < batcher.stats.requests / 4,
        lambda: assert_like_single_runs(batcher, [[numbers(1, 1, n)] for n in range(200, 210)] * 3),
    )
    until(
        lambda: batcher.stats.stopped,
        lambda: assert_like_single_runs(batcher, [[numbers(1, 1, n)] for n in range(199, 210)]),
    )


def test_a_later_effect_of_padding_is_found_by_sampling():
    """Padding changes the result only if all of a row's values are positive."""
    batcher = ort.Batcher(session_of(on_x("y = ReduceMin(x, one)", "float[N,1]")), pad=0)
    lengths = range(200, 230)
    until(
        lambda: batcher.stats.runs < batcher.stats.requests / 4,
        lambda: assert_like_single_runs(batcher, [[-abs(numbers(1, n))] for n in lengths]),
    )
    until(
        lambda: batcher.stats.stopped,
        lambda: together(batcher, [[abs(numbers(1, n)) + 1] for n in lengths]),
    )


def test_a_random_model_is_not_merged():
    batcher = ort.Batcher(session_of(on_x("y = RandomUniformLike(x)")))
    until(lambda: batcher.stats.stopped, lambda: together(batcher, [[numbers(1, 8)]] * 8))


def test_tolerance_allows_small_differences():
    session = session_of(HEEDING_PADDING[0])
    strict, lax = (ort.Batcher(session, pad=0, tolerance=each) for each in (None, 0.2))
    feeds = [[np.ones((1, length), "f")] for length in range(200, 230)]
    until(lambda: strict.stats.stopped, lambda: together(strict, feeds))
    until(lambda: lax.stats.runs < lax.stats.requests, lambda: together(lax, feeds))
    assert "with a tolerance of 0.0001" in strict.stats.stopped[0] and not lax.stats.stopped


def test_nans_and_infinities_are_no_difference():
    feeds = [[np.float32([[np.nan, np.inf, *range(n)]])] for n in range(200, 230)]
    assert_merges(ort.Batcher(session_of(ROW_BY_ROW[0]), pad=0), lambda: feeds)


def test_inputs_without_a_batch_axis_must_be_equal():
    session = one_at_a_time(
        models.build(
            "(float[N,2] x, float scale, float[2] bias) => (float[N,2] y)"
            "{ m = Mul(x, scale)  y = Add(m, bias) }",
            bias=np.zeros(2, np.float32),
        )
    )
    extras = [{"scale": 2}, {"scale": np.float32([3])}, {"scale": 2, "bias": [1, 5]}]
    assert_merges(
        ort.Batcher(session), lambda: [{"x": numbers(1, 2), **each} for each in extras * 15]
    )


def test_each_form_of_feed_merges():
    session = session_of(
        "(float[N,2] x, string[N] s) => (float[N,2] y, string[N] t) { y = Neg(x)  t = Identity(s) }"
    )

    def feeds():
        x = numbers(2, 2)
        return 5 * [
            {"x": x, "s": ["a", "b\0c"]},
            {"s": np.array(["d", "e"]), "x": x.astype(">f4")},
            [x.tolist(), np.array([b"f", b"g"])],
            (ort.Tensor(x), np.array(["h", b"i"], object)),
            {"x": numbers(2, 4)[:, ::2], "s": ("j", "k")},
        ]

    assert_merges(ort.Batcher(session), feeds, ["t", "y", "t"])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8e4m3fn", "bool"])
def test_other_element_types(dtype):
    session = one_at_a_time(models.identity(f"{dtype}[N,3]"), optimization="none")
    kind = session.inputs[0].dtype
    assert_merges(
        ort.Batcher(session), lambda: [[(numbers(1, 3) % 5).astype(kind)] for _ in range(30)]
    )


def test_zip_map_outputs_merge_and_split():
    assert_merges(
        ort.Batcher(one_at_a_time(models.zip_map()), max_rows=16),
        lambda: [[numbers(rows, 3)] for rows in [1, 2] * 20 + [40]],
    )


def test_optional_inputs():
    graph = """(float[N] x, optional(float[N]) extra) => (float[N] y) {
        has = OptionalHasElement(extra)  f = Cast<to=1>(has)  y = Add(x, f) }"""
    extras = [{}, {"extra": None}, {"extra": [1]}]
    assert_merges(
        ort.Batcher(session_of(graph)), lambda: [{"x": numbers(1), **each} for each in extras * 15]
    )


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        (models.identity("seq(float[N])"), [[np.ones(2, "f"), np.ones(1, "f")]]),
        (models.identity("float"), [2]),
        (models.identity("float[N,2]"), [np.ones((0, 2), "f")]),
        (models.build("(float[N] x) => (float y) { y = ReduceMax<keepdims=0>(x) }"), [[1, 2]]),
    ],
    ids=["sequence", "scalar input", "no rows", "scalar output"],
)
def test_what_cannot_merge_runs_alone(model, feed):
    with ort.Batcher(one_at_a_time(model), max_rows=1) as batcher:
        assert_like_single_runs(batcher, [feed] * 10)
        assert_same(list(batcher.run(feed)), list(batcher.session.run(feed)))
    assert batcher.stats.runs == 11 and not batcher.stats.stopped


def test_frames():
    batcher = ort.Batcher(one_at_a_time(models.identity("float[N,1]")))
    assert_like_single_runs(batcher, [pd.DataFrame({"x": numbers(2)}) for _ in range(30)])


def test_each_caller_owns_its_arrays():
    batcher = ort.Batcher(session_of(ROW_BY_ROW[0]))
    results = []
    until(
        lambda: runs_saved(batcher) > 50,
        lambda: results.extend(together(batcher, [[numbers(1, 4)]] * 10, ["y", "y"])),
    )
    arrays = [array for outputs in results for array in outputs]
    for number, array in enumerate(arrays):
        array[...] = number
    assert [array[0, 0] for array in arrays] == list(range(len(arrays)))
    assert not any(getattr(array.base, "shape", (1,))[1:] == (4,) for array in arrays)


def test_bad_requests_fail_alone():
    graph = "(int64[N,L] ids, int64[N,L] mask) => (int64[N,L] y) { g = Gather(table, ids)  y = Mul(g, mask) }"
    session = one_at_a_time(models.build(graph, table=np.arange(10)))

    def feed(length, mask_length=None, top=9):
        return {"ids": np.full((1, length), top), "mask": np.ones((1, mask_length or length), "i8")}

    bad = [feed(200, top=99), feed(201, 200), feed(200, 201), {"ids": [[1]]}, {"idz": 1}, "text"]
    bad += [[1, 2, 3], feed(200) | {"mask": np.ones((1, 200))}, feed(200) | {"mask": None}]
    with ort.Batcher(session, pad=0) as batcher:
        for turn in range(20):
            good = [feed(200 + n % 3, top=n % 10) for n in range(30)]
            assert_like_single_runs(batcher, good + bad[turn % 2 :])
        assert_like_single_runs(batcher, good, ["z"])
    assert runs_saved(batcher) > 0 and not batcher.stats.stopped
    assert batcher.stats.failed == 20 * len(bad) - 10 + 30


def test_padding_does_not_mend_a_bad_request():
    session = session_of(
        "(float[N,L] x, float[N,L] mask) => (float[N,1] y) { m = Mul(x, mask)  y = ReduceSum(m, one) }"
    )
    batcher = ort.Batcher(session, pad=0)
    good = [[numbers(1, n), numbers(1, n)] for n in range(200, 204)] * 8
    until(
        lambda: batcher.stats.runs < batcher.stats.requests / 4,
        lambda: assert_like_single_runs(batcher, good),
    )
    for _ in range(10):
        assert_like_single_runs(batcher, [*good, [numbers(1, 202), numbers(1, 201)], *good])


STATEFUL = """(float[?,2] x, float[1,?,2] state) => (float[?,2] y, float[1,?,2] next) {
    next = Add(state, x)  y = Neg(x) }"""


def test_axes_name_the_batch_axis():
    batcher = ort.Batcher(session_of(STATEFUL), axes={"state": 1, "next": -2})
    assert_merges(batcher, lambda: [[numbers(1, 2), numbers(1, 1, 2)] for _ in range(30)])


def test_merging_stops_if_it_keeps_failing():
    graph = (
        "(float[N,2] x) => (float[N,2] y) { s = Constant<value_ints=[1, 2]>()  y = Reshape(x, s) }"
    )
    batcher = ort.Batcher(session_of(graph), independent_rows=True)
    until(
        lambda: batcher.stats.stopped,
        lambda: assert_like_single_runs(batcher, [[numbers(1, 2)] for _ in range(8)]),
    )
    assert "fails where single runs do not" in batcher.stats.stopped[0]
    x = numbers(5, 2)
    assert_same(ort.Batcher(batcher.session, max_rows=1, independent_rows=True).run([x])[0], x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad": {"z": 0}}, "pad names 'z', but .* are .'x'"),
        ({"pad": "text"}, "Cannot pad input 'x' with 'text'"),
        ({"pad": [0, 0]}, "one value"),
        ({"axes": {"yy": 0}}, "axes names 'yy'"),
        ({"axes": {"x": 2}}, "has no axis 2"),
        ({"axes": 1}, "must be a dict"),
        ({"max_rows": 0}, "max_rows= takes a whole number"),
        ({"max_pending": 1.5}, "max_pending= takes a whole number"),
        ({"tolerance": float("nan")}, "tolerance= takes a number"),
        ({"independent_rows": "no"}, "independent_rows="),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ort.InputError, match=message):
        ort.Batcher(session_of(ROW_BY_ROW[0]), **options)


def test_minilm_merges_padded_sentences(minilm):
    session = ort.Session(minilm, threads=1)
    ids = [RANDOM.integers(1000, 20000, (1, length)) for length in RANDOM.integers(10, 14, 60)]
    feeds = [[each, np.ones_like(each), 0 * each] for each in ids]
    with ort.Batcher(session, pad=0) as batcher:
        for feed, (states,) in zip(feeds, batcher.map(feeds), strict=True):
            np.testing.assert_allclose(states, session.run(feed)[0], atol=1e-4)
    assert runs_saved(batcher) > 0 and not batcher.stats.stopped
