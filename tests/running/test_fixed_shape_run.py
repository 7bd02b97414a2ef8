"""The fast path for shapes that recur, which must not show in any result."""

import itertools
import logging
import sys

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import WARM, assert_same, f32


def calls_for(session, *inputs):
    """How many functions a run calls, which shows its cost without a clock."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        session(*inputs)
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


def is_quick(session, *inputs):
    """Whether these shapes cost clearly less than some that the session has never seen."""
    unseen = [np.ones((99, *each.shape[1:]), "f") for each in inputs]
    return calls_for(session, *inputs) < 0.8 * calls_for(session, *unseen)


@pytest.fixture
def short_runs(monkeypatch):
    """On a busy machine, any run may look too long to guess at."""
    monkeypatch.setattr("ort_cffi.running.plan.perf_counter", lambda: 0)


def test_repeating_shapes_take_the_fast_path_and_others_still_work(short_runs):
    session = ort.Session(models.relus(1))
    for rows in [1] * WARM + [1, 2, 3, 0] * WARM + [5] * WARM:
        x = np.arange(-8, rows * 16 - 8, dtype=np.float32).reshape(rows, 16)
        assert_same(session(x)[0], x.clip(0))
    assert is_quick(session, x)


def test_a_shape_that_recurs_after_many_that_did_not_takes_the_fast_path(short_runs):
    session = ort.Session(models.relus(1, "A,B"))
    for shape in [*np.ndindex(40, 40), *[(3, 50)] * WARM]:
        x = np.ones(shape, "f")
        assert_same(session(x)[0], x)
    assert is_quick(session, x)


@pytest.mark.parametrize("size", [4, 50_000])
def test_output_shape_that_depends_on_the_data(caplog, size):
    session = ort.Session(models.build("(float[N] x) => (int64[1,M] y) { y = NonZero(x) }"))
    with caplog.at_level(logging.DEBUG, "ort_cffi"):
        for count in [size] * WARM + [size - 1, size, 0] * WARM:
            assert session((np.arange(size) < count).astype("f"))[0].shape == (1, count)
    assert not caplog.records


def test_a_warm_session_still_checks_the_names(short_runs):
    session = ort.Session(
        models.build("(float[1] x, float[1] w) => (float[1] y) { y = Add(x, w) }", w=f32(1))
    )
    x = f32(1)
    for _ in range(WARM):
        session(x)
    assert session(x=x, w=f32(5))[0] == 6
    for feed in {"z": x}, {"x": x, "z": x}, {}:
        for _ in range(WARM):
            assert session(x)[0] == 2
        with pytest.raises(ort.InputError):
            session.run(feed)


def test_branches_with_different_shapes():
    session = ort.Session(models.build("""(bool x) => (float[] y) {
        y = If(x) <then_branch = a () => (float[2] p) { p = Constant<value_floats=[1.0, 2.0]>() },
                   else_branch = b () => (float[1] q) { q = Constant<value_floats=[3.0]>() }> }"""))  # fmt: skip
    for flag in [True] * WARM + [False, True] * WARM:
        assert session(np.array(flag))[0].tolist() == ([1, 2] if flag else [3])


def test_model_that_lies_about_its_output():
    session = ort.Session(
        models.build("(float[4] x, int64[K] s) => (float[2,2] y) { y = Reshape(x, s) }")
    )
    for shape in [(2, 2)] * WARM + [(4, 1)] * WARM + [(1, 2, 2)] * WARM:
        assert session(np.ones(4, "f"), np.array(shape))[0].shape == shape


def test_seeded_random_operator_is_never_run_twice(official):
    model = models.build("""(float[4] x) => (float[4] r, int64[1,M] y) {
        r = RandomUniformLike<seed=1.0>(x)  y = NonZero(x) }""")
    ours, theirs = ort.Session(model), official.InferenceSession(model)
    for x in [f32(1, 1, 1, 1)] * WARM + [f32(1, 0, 0, 1)] * 3:
        assert_same(list(ours(x)), theirs.run(None, {"x": x}))


def test_failure_on_the_fast_path_is_reported():
    session = ort.Session(
        models.build("(int64[1] x) => (float[1] y) { y = Gather(w, x) }", w=f32(5, 6))
    )
    for _ in range(2):
        assert all(session(np.array([1]))[0] == 6 for _ in range(WARM))
        with pytest.raises(ort.RunError, match="out of data bounds"):
            session(np.array([2]))


def test_a_warm_run_heeds_cancellation():
    session, feed = ort.Session(models.relus(1)), {"x0": np.ones((1, 16), "f")}
    options = ort.RunOptions()
    for _ in range(WARM):
        session.run(feed, options=options)
    options.cancel()
    with pytest.raises(ort.RunCancelled):
        session.run(feed, options=options)
    assert_same(session.run(feed)[0], feed["x0"])


def test_a_large_input_that_needs_cleaning_after_clean_ones():
    session = ort.Session(models.build("(bool[N] x) => (uint8[N] y) { y = Cast<to=2>(x) }"))
    for _ in range(WARM):
        session(np.ones(50_000, bool))
    for odd in np.full(50_000, 7, np.uint8).view(bool), np.tile([True, False], 50_000)[::2]:
        assert_same(session(odd)[0], np.ones(50_000, np.uint8))


def test_a_long_run_is_never_guessed_at(monkeypatch):
    monkeypatch.setattr("ort_cffi.running.plan.perf_counter", itertools.count().__next__)
    session = ort.Session(models.relus(1))
    for _ in range(WARM):
        assert session(np.ones((1, 16), "f"))[0].sum() == 16
    assert not is_quick(session, np.ones((1, 16), "f"))


def test_shapes_that_differ_only_after_the_first_input(short_runs):
    session = ort.Session(models.relus(2))
    for rows in [1, 2, 3] * WARM:
        x = np.full((rows, 16), rows, "f")
        assert_same(list(session(x[:1], x)), [x[:1], x])
    assert all(is_quick(session, x[:1], x[:rows]) for rows in (1, 2, 3))
