"""How examples/transcribe.py cuts a recording, which needs no model."""

import runpy

import numpy as np
import pytest

from support import ROOT, need

RATE = 16_000


@pytest.fixture(scope="module")
def clips():
    need("tokenizers")
    return runpy.run_path(str(ROOT / "examples/transcribe.py"))["clips"]


def noise(count):
    return np.random.default_rng(0).normal(0, 0.1, count)


@pytest.mark.parametrize("count", [0, 1, 30 * RATE, 30 * RATE + 1, 95 * RATE])
def test_clips_hold_every_sample_once(clips, count):
    audio = noise(count)
    parts = list(clips(audio))
    assert all(0 < len(part) <= 30 * RATE for part in parts)
    assert len(parts) <= 1 or count > 30 * RATE
    assert np.array_equal(np.concatenate([[], *parts]), audio)


def test_clips_end_in_a_pause_of_their_last_five_seconds(clips):
    audio = noise(70 * RATE)
    for second in 10, 27, 53:
        audio[second * RATE : second * RATE + RATE // 2] = 0
    first, second, _ = np.cumsum([len(part) for part in clips(audio)]) / RATE
    assert 27 < first <= 27.5 and 53 < second <= 53.5
