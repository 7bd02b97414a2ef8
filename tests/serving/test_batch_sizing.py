"""The search for a batch size, on made-up timings."""

import random

import pytest

from ort_cffi.serving.sizing import BatchSizer


def usual_limit(sizer, seconds, runs=300):
    noise, limits = random.Random(0), []
    for _ in range(runs):
        size = max(10, sizer.limit // 10 * 10)
        pause = 5 if noise.random() < 0.1 else 1
        sizer.note_run(size, seconds(size) * noise.uniform(1, 1.02) * pause)
        limits.append(sizer.limit)
    return sorted(limits[-100:])[50]


@pytest.mark.parametrize(
    ("seconds", "lowest", "highest"),
    [
        (lambda size: 20 + size * (1 if size < 300 else 1.3), 256, 256),
        (lambda size: 10_000 + size, 2**17, 2**20),
        (lambda size: size, 16, 64),
    ],
    ids=["a cache", "a large overhead", "no overhead"],
)
def test_it_finds_the_smallest_size_that_is_about_cheapest(seconds, lowest, highest):
    assert lowest <= usual_limit(BatchSizer(), seconds) <= highest


def test_it_follows_a_change():
    sizer = BatchSizer()
    usual_limit(sizer, lambda size: size)
    assert usual_limit(sizer, lambda size: 1000 + size, runs=1500) >= 2**13
