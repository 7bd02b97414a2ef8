"""Pickles that name the types, and that version 0.1.0 wrote, still load."""

import pickle
from pathlib import Path

import pytest

import ort_cffi as ort

import models
from support import assert_same, f32


@pytest.fixture(scope="module")
def stored():
    return pickle.loads(Path(__file__).with_name("version_0.1.0.pickle").read_bytes())


def test_a_compat_session(stored):
    session = stored["compat_session"]
    for _ in range(2):
        assert session.get_inputs()[0].shape == [1, 3]
        assert session.run(None, {"x": f32([1, 2, 3])}) == [[{0: 1, 1: 2, 2: 3}]]
        session.set_providers(["CPUExecutionProvider"])  # This reads the stored options again.


def test_outputs_that_are_values(stored):
    assert_same(stored["values"]["y"].to_python(), [f32(1)])


def test_a_models_description(stored):
    info, fresh = stored["info"], ort.inspect_model(models.identity("optional(float[N])"))
    assert (info.inputs, info.metadata, info.opsets) == (fresh.inputs, fresh.metadata, fresh.opsets)
