"""Memory stays flat, however long the work goes on."""

import gc
import logging
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ort_cffi as ort

import leak_cases
import models
from support import (
    FOREVER,
    IS_FREE_THREADED,
    UNPOISONED,
    assert_same,
    in_subprocess,
    linux_only,
    resident_bytes,
)

pytestmark = linux_only


@pytest.mark.skipif(IS_FREE_THREADED, reason="this Python cannot be made to use malloc")
@in_subprocess(env={"PYTHONMALLOC": "malloc"}, timeout=600)
def test_no_handle_leaks():
    leaks = leak_cases.measure()
    # The smallest leak that there can be, which shows that this test can fail.
    assert leaks.pop("deliberate") >= 24
    assert {name: size for name, size in leaks.items() if size > 12} == {}


@in_subprocess(env=UNPOISONED)
def test_memory_is_flat_over_many_runs_and_shapes():
    session, x = ort.Session(models.relus(1)), np.ones((1, 16), "f")

    def growth(run, count):
        before = resident_bytes()
        for step in range(count):
            run(step)
        return (resident_bytes() - before) / 2**20

    growth(lambda _: session(x), 1000)
    assert growth(lambda _: session(x), 250_000) < 1

    session = ort.Session(models.build("(uint8[A,B,C] x) => (uint8[A,B,C] y) { y = Max(x, x) }"))

    def distinct(step, repeats):
        x = np.ones((step % 22 + 1, step // 22 % 22 + 1, step // 484 + 1), "u1")
        assert all(session(x)[0].shape == x.shape for _ in range(repeats))

    assert growth(lambda step: distinct(step, 1), 10_000) < 4
    assert growth(lambda step: distinct(step, 10), 10_000) < 8


@in_subprocess(env=UNPOISONED)
def test_clips_of_every_length_leave_nothing_behind():
    nodes = " ".join(f"v{n + 1} = Pad(v{n}, pads)" for n in range(30))
    graph = f"(float[N] v0) => (float[M] v30) {{ {nodes} }}"
    session = ort.Session(models.build(graph, pads=np.array([0, 1])), optimization="none")
    clip = np.zeros(10_000, "f")
    for _ in range(3):
        session(clip)
    before = resident_bytes()
    for length in range(1, len(clip)):
        session(clip[:length])
    assert resident_bytes() - before < 4 * 2**20


@in_subprocess(quiet=True, timeout=600)
def test_soak():
    """16 threads mix runs, errors, timeouts, closes and collection. Every answer is checked."""
    logging.disable()
    relu, loop = models.relus(1), models.counting_loop()
    sessions = {relu: ort.Session(relu), loop: ort.Session(loop)}
    gc.freeze()

    def act(choose):
        x = np.full((choose([1, 1, 2, 1500]), 16), choose(range(99)), "f")
        match choose(range(100)):
            case 0:
                model = choose([relu, loop])
                old, sessions[model] = sessions[model], ort.Session(model)
                old.close()
            case 1:
                gc.collect()
            case 2 | 3:
                with pytest.raises(ort.RunTimeout):
                    sessions[loop].run([FOREVER], timeout=0.002)
            case 4 | 5 | 6:
                with pytest.raises(ort.InputError):
                    sessions[relu](x[0])
            case 7 | 8 | 9:
                binding = sessions[relu].bind({"x0": x})
                binding.run()
                assert_same(binding.outputs["y0"], x)
            case 10 | 11 | 12:
                assert_same(sessions[relu].run_values([x])[0].numpy(), x)
            case number if number < 30:
                assert sessions[loop].run([number], timeout=60)[0] == number
            case _:
                assert_same(sessions[relu](x)[0], x)

    def work(seed):
        choose = random.Random(seed).choice
        for _ in range(500):
            try:
                act(choose)
            except ort.RunError as error:
                assert "closed" in str(error)

    sizes = []
    with ThreadPoolExecutor(16) as pool:
        for round in range(6):
            list(pool.map(work, range(16 * round, 16 * round + 16)))
            gc.collect()
            sizes.append(resident_bytes() / 2**20)
    assert min(sizes[-2:]) < max(sizes[:2]) + 8, sizes


@in_subprocess(env=UNPOISONED)
def test_tensors_that_are_used_again_do_not_keep_their_longest_strings():
    session = ort.Session(models.identity("string[N]"))
    bound = np.full(1000, "a", object)
    binding = session.bind({"x": bound})

    def run_with(text):
        for count in range(1, 40):
            for position in range(count):
                texts = ["a"] * count
                bound[position * 25 + count % 25] = texts[position] = text
                assert session(texts)[0].tolist() == texts
                binding.run()
                bound[:] = "a"

    run_with("a")
    before = resident_bytes()
    run_with("b" * 100_000)
    assert resident_bytes() - before < 25e6


@in_subprocess
def test_a_small_output_does_not_keep_its_neighbours():
    session = ort.Session(
        models.build(
            "(float[N] x) => (float[N] y, float[1] top) { y = Neg(x)  top = ReduceMax(x) }"
        )
    )
    before = resident_bytes()
    kept = [session(np.ones(14_000 + extra, "f"))["top"] for extra in range(2000)]
    assert resident_bytes() - before < 25e6 and sum(kept) == 2000
