"""Feeds that are too large, or are for a model with a fixed batch."""

import numpy as np
import pytest

import ort_cffi as ort

from serving.batching import Doubler, assert_like_single_runs, numbers, row, session_of, together
from support import assert_same


def test_a_large_feed_is_split():
    model = Doubler()
    feed = row(*range(1000))
    assert_same(model.batcher(max_rows=64).run(feed)[0], 2 * feed["x"])
    assert max(map(len, model.batches)) == 64


def test_a_slow_model_gets_a_large_feed_in_pieces_unasked():
    model = Doubler(seconds=0.03)
    batcher, feed = model.batcher(), row(*range(40))
    for _ in range(3):
        batcher.run(row(*range(10)))
    assert_same(batcher.run(feed)[0], 2 * feed["x"])
    assert max(map(len, model.batches)) < 40


@pytest.mark.parametrize("fixed", [1, 4])
def test_a_fixed_batch_takes_any_number_of_rows(fixed):
    model = Doubler(f"{fixed},1")
    feeds = [row(*range(10 * count, 11 * count)) for count in [1, 2, 3, 4, 5, 9] * 3]
    with model.batcher() as batcher:
        for results in together(batcher, feeds), batcher.map(feeds), map(batcher.run, feeds):
            assert_same([y for (y,) in results], [2 * feed["x"] for feed in feeds])
        with pytest.raises(ValueError, match="a bad row"):
            batcher.run(row(1, 2, 3, 4, 5, -2))
    assert not batcher.stats.stopped
    assert fixed == 1 or any({10, 20} <= set(batch.flat) for batch in model.batches)


@pytest.mark.parametrize("fixed", [1, 4])
def test_a_fixed_batch_that_is_not_known_to_be_sound_runs_each_row_by_itself(fixed):
    model = Doubler(f"{fixed},1")
    feeds = [row(*range(10 * count, 11 * count)) for count in [1, 2, 3, 5, 9]]
    results = together(ort.Batcher(model.session), feeds)
    assert_same([y for (y,) in results], [2 * feed["x"] for feed in feeds])
    assert all(len(set(batch.flat)) == 1 for batch in model.batches)


@pytest.mark.parametrize("sizes", ["4, 8", "4, -1", "-1, 8"])
def test_a_fixed_batch_may_be_a_constant_in_the_graph(sizes):
    graph = f"(float[4,2,4] x) => (y) {{ s = Constant<value_ints=[{sizes}]>()  y = Reshape(x, s) }}"
    batcher, x = ort.Batcher(session_of(graph)), numbers(10, 2, 4)
    assert_same(batcher.run([x])[0], x.reshape(10, 8))
    assert batcher.stats.runs == 3


def with_constant_rows(values):
    """Exporters write a first state, or a class token, once for each row of a fixed batch."""
    body = f"c = Constant<value=float[4,1] {{{values}}}>()  y = Concat<axis=1>(c, x)"
    return ort.Batcher(session_of(f"(float[4,1] x) => (float[4,2] y) {{ {body} }}"))


@pytest.mark.parametrize("rows", [1, 3, 10])
def test_a_fixed_batch_may_have_the_same_constant_for_each_row(rows):
    (y,) = with_constant_rows("7, 7, 7, 7").run(row(*range(rows)))
    assert y.tolist() == [[7, number] for number in range(rows)]


def test_a_fixed_batch_whose_positions_differ_is_left_alone():
    batcher = with_constant_rows("7, 7, 7, 8")
    with pytest.raises(ort.InputError, match="got shape"):
        batcher.run(row(1, 2, 3))
    assert_like_single_runs(batcher, [row(1, 2, 3, 4), row(1), row(5, 6, 7, 8)])


def test_a_fixed_batch_may_be_one_of_the_sizes_that_rows_are_expanded_to():
    graph = "(float[4,1] x) => (y) { s = Constant<value_ints=[4, 2]>()  y = Expand(x, s) }"
    batcher = ort.Batcher(session_of(graph))
    assert batcher.run(row(*range(7)))[0].tolist() == [[number] * 2 for number in range(7)]
    assert batcher.stats.runs == 2


@pytest.mark.parametrize("rows", [1, 3, 10])
def test_a_fixed_batch_that_mixes_rows_is_left_alone(rows):
    batcher = ort.Batcher(session_of("(float[4] x) => (float[4] y) { y = Softmax(x) }"))
    with pytest.raises(ort.InputError, match="got shape"):
        batcher.run([np.arange(1, rows + 1, dtype=np.float32)])
    assert_like_single_runs(batcher, [[numbers(4)], [numbers(3)]])
