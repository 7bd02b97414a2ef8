"""The live audio of docs/generation.md, on Silero VAD."""

import re
import runpy

import numpy as np

import ort_cffi as ort

from support import ROOT


def test_live_audio(silero, official, tmp_path):
    page = (ROOT / "docs/generation.md").read_text(encoding="utf-8")
    [code] = re.findall(r"(?s)```python\n(def speech_probabilities.*?)```", page)
    (tmp_path / "page.py").write_text(code, encoding="utf-8")
    speech_probabilities = runpy.run_path(tmp_path / "page.py", {"np": np})["speech_probabilities"]

    audio = np.random.default_rng(0).normal(0, 0.2, 8 * 512).astype(np.float32)
    padded, state, expected = np.pad(audio, (64, 0)), np.zeros((2, 1, 128), np.float32), []
    theirs = official.InferenceSession(silero)
    for start in range(0, len(audio), 512):
        feed = {"input": padded[None, start : start + 576], "state": state, "sr": np.array(16000)}
        probability, state = theirs.run(None, feed)
        expected.append(probability.item())
    assert list(speech_probabilities(ort.Session(silero), audio.reshape(-1, 512))) == expected
