"""Profiles of a session's runs."""

import json
import os

import pytest

import ort_cffi as ort

import models
from support import f32


@pytest.mark.parametrize("keep", [False, True])
def test_profile(tmp_path, monkeypatch, keep):
    monkeypatch.chdir(tmp_path)
    model = models.proto("(float[N] x) => (float[N] y) { a = Neg(x)  b = Exp(a)  y = Neg(b) }")
    model.graph.node[0].name = 'a"b\\c\n'
    session = ort.Session(model.SerializeToString(), profile=tmp_path / "run" if keep else True)
    for _ in range(20):
        session(f32(1))
    profile = session.end_profiling()
    assert {cost.operator: cost.calls for cost in profile.summary()} == {"Neg": 40, "Exp": 20}
    assert sum(cost.share for cost in profile.summary()) == pytest.approx(1)
    assert [tmp_path / name for name in os.listdir()] == [profile.path] * keep
    profile.save("trace.json")
    assert json.loads((tmp_path / "trace.json").read_text()) == profile.events
    with pytest.raises(ort.OrtError, match="not profiling"):
        session.end_profiling()
