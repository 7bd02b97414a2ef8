import asyncio
import copy
import gc
import os
import random
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import onnx
import pytest

import ort_cffi as ort

import models
from serving.batching import FAIL, HOLD, one_at_a_time, runs_saved, until
from small_decoders import FORMS, VOCABULARY, assert_close, whole_logits
from support import in_subprocess, wait_until

KEY = "past_key_values.0.key"
BYTES_A_TOKEN = 4 * 2 * 16 * 4
each_form = pytest.mark.parametrize("form", FORMS)


@cache
def load(form, threads=None):
    return ort.Session(FORMS[form](8192), threads=threads or ort.usable_cores(), last_position=True)


def text(count, seed=0):
    return np.random.default_rng(seed).integers(VOCABULARY, size=count).tolist()


def started(maker, lengths):
    streams = [maker.stream() for _ in lengths]
    for seed, (stream, length) in enumerate(zip(streams, lengths, strict=True)):
        stream([text(length, seed)])
    return streams


def all_step(streams, feeds):
    """Each stream's outputs or error, with all the steps waiting at once."""

    async def gather():
        steps = (stream.run_async(feed) for stream, feed in zip(streams, feeds, strict=True))
        return await asyncio.gather(*steps, return_exceptions=True)

    return asyncio.run(gather())


def step_together(batcher, streams, token=1):
    """Step these streams, until they have all been in one run. Give the number of steps."""
    for count in range(1, 200):
        before = batcher.stats.runs
        for outcome in all_step(streams, [[[[token]]]] * len(streams)):
            assert isinstance(outcome, ort.Outputs), outcome
        if batcher.stats.runs == before + 1:
            return count
    raise AssertionError("They never shared a run.")


async def converse(batcher, alone, chance, turns):
    """Do anything to a batcher's stream and to one that runs alone, and compare them."""
    pairs = [(batcher.stream(), alone.stream())]
    for _ in range(turns):
        ours, theirs = pairs[-1]
        action = chance.choices(
            ["token", "prompt", "rewind", "branch", "leave", "pause", "stop", "bad", "state"],
            [70, 4, 3, 3, 3, 4, 8, 2, 3],
        )[0]
        count = chance.choice([2, 30, 200]) if action == "prompt" or not ours.length else 1
        feed = [[[chance.randrange(VOCABULARY) for _ in range(count)]]]
        if action == "rewind":
            count = chance.randint(0, ours.length)
            ours.rewind(count), theirs.rewind(count)
        elif action == "branch":
            pairs.insert(chance.randint(0, len(pairs)), (copy.copy(ours), copy.copy(theirs)))
        elif action == "leave":
            pairs = pairs[:-1] or [(batcher.stream(), alone.stream())]
        elif action == "pause":
            await asyncio.sleep(chance.random() / 200)
        elif action == "bad":
            with pytest.raises(ort.OrtError):
                await ours.run_async([[[VOCABULARY]]])
        elif action == "state":
            assert_close(ours.state[KEY], theirs.state[KEY])
        else:
            seconds = chance.random() / 1000 if action == "stop" else None
            try:
                if chance.random() < 0.5:
                    outputs = await ours.run_async(feed, timeout=seconds)
                else:
                    async with asyncio.timeout(seconds):
                        outputs = await ours.run_async(feed)
            except ort.RunTimeout, TimeoutError:
                pass
            else:
                assert_close(outputs["logits"], theirs.run(feed)["logits"])
        assert ours.length == theirs.length


@each_form
@pytest.mark.parametrize("threads", [1, None], ids=["several runs at once", "one run at a time"])
@in_subprocess
def test_random_joins_leaves_rewinds_and_cancellations(form, threads):
    ort.configure(log_level="fatal")
    batcher, alone = ort.Batcher(load(form, threads)), load(form, 1)

    async def crowd(first):
        chances = [random.Random(first + seed) for seed in range(6)]
        await asyncio.gather(*(converse(batcher, alone, chance, 80) for chance in chances))

    with ThreadPoolExecutor(2) as loops:
        list(loops.map(lambda first: asyncio.run(crowd(first)), [0, 100]))
    stats = batcher.stats
    assert (stats.stopped, stats.pending) == ((), 0) and runs_saved(batcher) > 0


@each_form
def test_threads_share_runs_and_get_their_own_logits(form):
    batcher = ort.Batcher(load(form))

    def generate(seed):
        stream, tokens = batcher.stream(), text(5 + 10 * seed, seed)
        (logits,) = stream([tokens])
        for _ in range(100):
            tokens.append(int(logits.argmax()) if len(tokens) % 2 else len(tokens) % VOCABULARY)
            (logits,) = stream([tokens[-1:]])
        assert_close(logits[0], whole_logits(load(form), tokens))

    with ThreadPoolExecutor(6) as threads:
        until(lambda: runs_saved(batcher) > 50, lambda: list(threads.map(generate, range(6))))
    assert batcher.stats.requests % (6 * 101) == 0


@each_form
def test_the_steps_of_one_turn_of_a_loop_share_a_run(form):
    batcher = ort.Batcher(load(form))
    streams = started(batcher, [5, 6, 7, 8])

    async def step(stream):
        time.sleep(0.02)  # A worker that had the last step would be done with it by now.
        await stream.run_async([[[1]]])

    async def steps():
        await asyncio.gather(*map(step, streams))

    def takes_one_run():
        before = batcher.stats.runs
        asyncio.run(steps())
        return batcher.stats.runs == before + 1

    assert any(takes_one_run() for _ in range(10))


def test_steps_that_arrive_while_a_run_is_made_ready_join_it():
    batcher, lengths = ort.Batcher(load("group_query")), [5, 6, 7]
    streams = started(batcher, lengths)
    count = step_together(batcher, streams)
    # A full block would be left for a new one.
    while (block := streams[0]._state.slot.place.block).width == streams[-1].length:
        count += step_together(batcher, streams)
    before = batcher.stats

    async def submit(stream, pending):
        requests = batcher.stats.requests
        task = asyncio.create_task(stream.run_async([[[2]]]))
        while batcher.stats.requests == requests:
            await asyncio.sleep(0)
        wait_until(lambda: batcher.stats.pending == pending)
        return task

    async def main():
        # The worker takes the first step, and waits for this lock while the others arrive.
        with block.lock:
            tasks = [await submit(stream, pending) for pending, stream in enumerate(streams)]
        return await asyncio.gather(*tasks)

    outcomes = asyncio.run(main())
    assert batcher.stats.runs == before.runs + 1
    for seed, (length, (logits,)) in enumerate(zip(lengths, outcomes, strict=True)):
        tokens = [*text(length, seed), *[1] * count, 2]
        assert_close(logits[0], whole_logits(load("group_query"), tokens))


@contextmanager
def traced_memory():
    """Gives a function for the bytes in numpy's arrays, now and at their peak."""
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()


@each_form
def test_streams_that_stay_together_are_not_copied(form):
    batcher, lengths = ort.Batcher(load(form)), [900, 1000, 1100, 1200]
    streams = started(batcher, lengths)
    step_together(batcher, streams)

    def copies_nothing():
        with traced_memory() as memory:
            count = step_together(batcher, streams)
            return count == 1 and memory()[1] < min(lengths) * BYTES_A_TOKEN

    until(copies_nothing, lambda: None)


def test_memory_follows_the_tokens_that_are_held():
    batcher, lengths = ort.Batcher(load("group_query")), [6000] + [60] * 30
    step_together(batcher, started(batcher, [1, 1]))

    def held():
        if not sys._is_gil_enabled():
            gc.collect()  # Or what a worker made is freed only when that worker next wakes.
        return memory()[0]

    with traced_memory() as memory:
        streams = started(batcher, lengths)
        for _ in range(5):
            all_step(streams, [[[[1]]]] * len(streams))
        wait_until(lambda: held() < 5 * sum(lengths) * BYTES_A_TOKEN, 10)

        streams = started(batcher, [1000] * 12)
        step_together(batcher, streams)
        assert memory()[0] > 12_000 * BYTES_A_TOKEN
        kept, expected = streams[5], streams[5].state[KEY]
        streams.pop().close()
        del streams
        wait_until(lambda: held() < 3000 * BYTES_A_TOKEN, 10)
    assert_close(kept.state[KEY], expected)


@each_form
def test_nothing_is_left_in_a_row_for_the_next_stream(form):
    batcher = ort.Batcher(load(form))
    poisoned = batcher.stream()
    poisoned.state = dict.fromkeys(poisoned.state, np.full((1, 2, 60, 16), np.nan, "f"))
    streams = started(batcher, [20, 30, 40])
    before = step_together(batcher, [streams[0], poisoned, *streams[1:]])
    poisoned.close()
    streams += started(batcher, [3])
    after = step_together(batcher, streams)
    for stream, tokens in (streams[0], text(20) + [1] * before), (streams[3], text(3)):
        assert np.isfinite(stream.state[KEY]).all()
        assert_close(stream([[2]])[0][0], whole_logits(load(form), [*tokens, *[1] * after, 2]))


@each_form
def test_a_branch_can_take_the_place_of_a_stream_that_went_on(form):
    batcher = ort.Batcher(load(form))
    for _ in range(5):
        streams = started(batcher, [5, 9])
        before = step_together(batcher, streams)
        branch = copy.copy(streams[0])
        step_together(batcher, streams, token=2)
        streams[0] = branch
        tokens = text(5) + [1] * before + [3] * step_together(batcher, streams, token=3)
        assert_close(branch([[4]])[0][0], whole_logits(load(form), [*tokens, 4]))


@each_form
def test_a_bad_step_fails_alone(form):
    batcher = ort.Batcher(load(form))
    streams = started(batcher, [5, 6, 7, 8])
    count = step_together(batcher, streams)
    outcomes = all_step(streams, [[[[2]]], [[[VOCABULARY]]], [[[0.5]]], [[[2]]]])
    assert [isinstance(each, ort.OrtError) for each in outcomes] == [False, True, True, False]
    assert [stream.length - count for stream in streams] == [6, 6, 7, 9]
    assert_close(outcomes[0][0][0], whole_logits(load(form), [*text(5), *[1] * count, 2]))
    assert (batcher.stats.failed, batcher.stats.requests) == (2, 8 + 4 * count)


@each_form
def test_a_long_prompt_takes_turns(form):
    batcher = ort.Batcher(load(form))
    (talker,), reader, tokens = started(batcher, [5]), batcher.stream(), text(4000)

    async def main():
        reading = asyncio.create_task(reader.run_async([[tokens]]))
        while not reading.done():
            await talker.run_async([[[1]]])
        return await reading

    (logits,) = asyncio.run(main())
    assert talker.length > 5 + 3 and batcher.stats.requests == talker.length - 5 + 2
    assert_close(logits, load(form).stream()([tokens])[0])


def test_logits_of_only_the_last_token_are_not_joined():
    model = models.build("""(int64[batch,n] input_ids, int64[batch,total] attention_mask,
        int64[batch,past] past) => (int64[batch,1] logits, int64[batch,total] present)
        <int64[1] one = {1}> {
            present = Concat<axis=1>(past, input_ids)  logits = ReduceSum(present, one) }""")
    assert ort.Batcher(ort.Session(model)).stream()([[1] * 300])["logits"].tolist() == [[300]]


@each_form
def test_beams_padding_and_state_outputs_work_too(form):
    ours, theirs = ort.Batcher(load(form)).stream(), load(form).stream()
    results = []
    for stream in ours, theirs:
        stream([[0, 1, 2]], [[0, 1, 1]])
        stream.reorder([0, 0])
        results.append(stream.run([[[3], [4]]], ["present.0.key", "logits"]))
    for pair in zip(*results, strict=True):
        assert_close(*pair)


def test_a_stream_that_has_shared_runs_can_ask_for_an_output_without_rows():
    batcher = ort.Batcher(one_at_a_time(FORMS["group_query"](), expose=["total"]))
    streams = started(batcher, [3, 4])

    async def step():
        await asyncio.gather(*(stream.run_async([[[1]]], "logits") for stream in streams))

    until(lambda: runs_saved(batcher), lambda: asyncio.run(step()))
    assert streams[0].run([[[1]]], "total")["total"] == streams[0].length


def test_a_decoder_whose_rows_mix_is_not_merged():
    model = onnx.load_from_string(FORMS["concat"]())
    model.graph.node[-1].output[0] = "own_logits"
    model.graph.node.append(onnx.helper.make_node("Softmax", ["own_logits"], ["logits"], axis=0))
    batcher = ort.Batcher(one_at_a_time(model.SerializeToString()))
    streams = started(batcher, [3] * 4)

    def step():
        assert all((logits == 1).all() for (logits,) in all_step(streams, [[[[1]]]] * 4))

    until(lambda: batcher.stats.stopped, step)
    assert "Softmax" in batcher.stats.stopped[0] and runs_saved(batcher) == 0


def test_without_positions_only_equal_lengths_merge():
    """This model would count padding among its tokens."""
    model = models.build("""(int64[batch,n] input_ids, int64[batch,total] attention_mask,
        int64[batch,past] past) => (int64[batch,1] logits, int64[batch,total] present)
        <int64[1] one = {1}> {
            present = Concat<axis=1>(past, input_ids)  counts = Sub(present, one)
            logits = ReduceSum(counts, one) }""")
    batcher = ort.Batcher(one_at_a_time(model))
    streams = [batcher.stream() for _ in range(4)]
    for stream, length in zip(streams, [1, 1, 5, 5], strict=True):
        stream([[2] * length])

    def step():
        counts = [logits.item() for (logits,) in all_step(streams, [[[[2]]]] * 4)]
        assert counts == [stream.length for stream in streams]

    until(lambda: runs_saved(batcher) > 4, step)


def test_silero_streams_share_runs(silero):
    session, first = one_at_a_time(silero), {"state": np.zeros((2, 1, 128), "f")}
    batcher = ort.Batcher(session)
    ours, theirs = ([each.stream(initial=first) for _ in range(8)] for each in (batcher, session))
    hums = np.sin(np.arange(576 * 8 * 30, dtype="f") ** 1.3 / 50).reshape(30, 8, 1, 576)
    for chunks in hums:
        feeds = [{"input": chunk, "sr": 16000} for chunk in chunks]
        for outputs, stream, feed in zip(all_step(ours, feeds), theirs, feeds, strict=True):
            assert outputs.keys() == ["output"]
            assert_close(outputs["output"], stream.run(feed)["output"])
    assert_close(copy.copy(ours[3]).state["state"], theirs[3].state["state"])
    assert batcher.stats.requests == 240 and runs_saved(batcher) > 30


@pytest.mark.skipif(not sys._is_gil_enabled(), reason="a worker starts on the first step at once")
def test_quick_steps_are_not_divided_among_workers():
    model = models.build("""(float[N,1] x, float[N,1] total) => (float[N,1] new_total) {
        new_total = Add(total, x) }""")
    batcher = ort.Batcher(ort.Session(model, threads=1))
    streams = [batcher.stream() for _ in range(32)]

    async def listen(stream):
        for _ in range(20):
            await stream.run_async([np.ones((1, 1), "f")])

    async def runs():
        before = batcher.stats.runs
        await asyncio.gather(*map(listen, streams))
        return batcher.stats.runs - before

    assert any(asyncio.run(runs()) < 30 for _ in range(20))


def test_overload_timeouts_and_cancellation_leave_the_state():
    held, release = threading.Event(), threading.Event()

    @ort.operator(domain="test", inputs=[np.float32], outputs=[np.float32])
    def Gate(x):
        if (x == HOLD).any():
            held.set()
            assert release.wait(120)
        if (x == FAIL).any():
            raise ValueError("a bad row")
        return x

    model = models.build("""(float[N,1] x, float[N,1] total) => (float[N,1] new_total) {
        passed = test.Gate(x)  new_total = Add(total, passed) }""")
    session = one_at_a_time(model, operators=[Gate])
    batcher = ort.Batcher(session, independent_rows=True, max_pending=2)
    streams = [batcher.stream() for _ in range(4)]
    for stream in streams:
        stream([[1]])

    async def main():
        holding = asyncio.create_task(streams[0].run_async([[[HOLD]]]))
        assert await asyncio.to_thread(held.wait, 120)
        options = ort.RunOptions()
        stopped = asyncio.create_task(streams[1].run_async([[[5]]], options=options))
        with pytest.raises(ort.RunTimeout):
            await streams[2].run_async([[[5]]], timeout=0.01)
        cancelled = asyncio.create_task(streams[2].run_async([[[5]]]))
        await asyncio.sleep(0)
        with pytest.raises(ort.Overloaded):
            await streams[3].run_async([[[5]]])
        options.cancel(), cancelled.cancel()
        with pytest.raises(ort.RunCancelled):
            await stopped
        release.set()
        await holding

    asyncio.run(main())
    with pytest.raises(Exception, match="a bad row"):
        streams[1]([[FAIL]])
    assert [stream([[1]])[0].item() for stream in streams] == [1, 2, 2, 2]
    stats = batcher.stats
    assert (stats.rejected, stats.timed_out, stats.cancelled, stats.failed) == (1, 1, 2, 1)


@each_form
def test_options_with_settings_apply_to_their_step_alone(form):
    batcher = ort.Batcher(load(form))
    streams = started(batcher, [4, 5])
    count = step_together(batcher, streams)
    with pytest.raises(ort.OrtError, match="nowhere"):
        config = {"memory.enable_memory_arena_shrinkage": "nowhere:0"}
        streams[0].run([[[2]]], options=ort.RunOptions(config=config))
    (logits,) = streams[0].run([[[2]]], options=ort.RunOptions(tag="mine"))
    assert_close(logits[0], whole_logits(load(form), [*text(4), *[1] * count, 2]))


def test_closing_the_batcher_ends_the_steps_but_not_the_state():
    with ort.Batcher(load("group_query")) as batcher:
        streams = started(batcher, [4, 5])
        count = step_together(batcher, streams)
    for action in batcher.stream, lambda: streams[0]([[1]]):
        with pytest.raises(ort.RunError, match="batcher is closed"):
            action()
    assert streams[0].state[KEY].shape == (1, 2, 4 + count, 16)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@in_subprocess
def test_streams_go_on_in_a_forked_child():
    batcher = ort.Batcher(load("group_query", 1))
    streams = started(batcher, [4, 5, 6])
    until(lambda: runs_saved(batcher), lambda: all_step(streams, [[[[1]]]] * 3))
    expected = load("group_query", 1).stream(initial=streams[0].state)([[2]])[0]
    if not (child := os.fork()):
        os._exit(not np.allclose(all_step(streams, [[[[2]]]] * 3)[0][0], expected, atol=1e-3))
    assert os.waitpid(child, 0)[1] == 0
