"""The session's options."""

import dataclasses
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi.loading.options import Options

import models
from support import WARM, f32, linux_only, run_scenario

ADD = "(float[N] x) => (float[N] y) { v = Neg(w)  y = Add(x, v) }"


@pytest.mark.parametrize(
    "options",
    [
        {"threads": 1},
        {"threads": 2, "execution_mode": "parallel", "inter_threads": 2},
        {"arena": False, "memory_pattern": True, "deterministic": True},
        {"arena": "shared", "name": "mine", "log_level": "error", "verbosity": 1},
        {"config": {"session.disable_prepacking": True, "session.intra_op.allow_spinning": 0}},
        *({"optimization": level} for level in ("none", "basic", "extended", "layout", "all")),
    ],
    ids=str,
)
def test_options_keep_the_answer(options):
    session = ort.Session(models.build(ADD, w=f32(1, 2)), **options)
    assert all(session(f32(5, 5))[0].tolist() == [4, 3] for _ in range(WARM))
    operators = [node.operator for node in session.placement["CPUExecutionProvider"]]
    assert ("Neg" in operators) == (options.get("optimization") == "none")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"thread": 1}, TypeError, "Did you mean 'threads'"),
        ({"threads": -1}, ort.InputError, "from 1"),
        ({"threads": 1.5}, ort.InputError, "from 1"),
        ({"optimization": "basik"}, ort.InputError, "Did you mean 'basic'"),
        ({"dims": {"N": -2}}, ort.InputError, "'N'"),
        ({"initializers": {"W": f32(1, 2)}}, ort.InputError, "Did you mean 'w'"),
        ({"initializers": {"w": f32(1)}}, ort.InputError, r"'w' wants .*\[2\].* shape \[1\]"),
        ({"initializers": {"w": np.ones(2)}}, ort.InputError, "never cast"),
        ({"operators": [len]}, ort.InputError, "not an operator"),
        ({"operators": ["nowhere.so"]}, ort.LibraryError, "nowhere.so"),
    ],
    ids=str,
)
def test_bad_options(options, error, words):
    with pytest.raises(error, match=words):
        ort.Session(models.build(ADD, w=f32(1, 2)), **options)


@pytest.mark.parametrize("option", ["dims", "config", "initializers", "weights"])
def test_an_option_of_the_wrong_kind(option):
    with pytest.raises(ort.InputError, match=f"{option}= takes"):
        ort.Session(models.relus(1), **{option: [3]})


def test_dimension_override():
    assert ort.Session(models.relus(1), dims={"N": 5}).inputs[0].shape == (5, 16)


ODD_VALUES = [
    *("", "a\0", "\ud800", b"\0", -1, 2**70, 1.5, float("nan"), object(), len),
    *(np.ones(2), np.array(1.5), [3], [[]], [("cpu", {1: 1})], ["\ud800"]),
    *({1: 1}, {"a.b": None}, {"a.b": "\0"}, {"\ud800": 1}, {"N": np.ones(2, int)}, {"w": object()}),
]


@pytest.mark.parametrize("option", ort.SessionOptions.__annotations__)
def test_an_odd_value_works_or_gets_our_own_error(option, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, refused = models.build(ADD, w=f32(1, 2)), 0
    for value in ODD_VALUES:
        for load in ort.Session, ort.compile_model:
            try:
                load(model, **{option: value})
            except ort.OrtError:
                refused += 1
    assert refused > len(ODD_VALUES)


def test_odd_arguments_of_a_provider_and_of_shared_weights():
    for value in ODD_VALUES:
        for make in (
            partial(ort.Provider, value),
            partial(ort.Provider, "cpu", optional=value),
            partial(ort.Provider, "cpu", use_arena=value),
        ):
            with suppress(ort.OrtError):
                assert ort.Session(models.relus(1), providers=[make()]).inputs
        with suppress(ort.OrtError):
            ort.SharedWeights(models.relus(1), value)
        with suppress(ort.OrtError):
            ort.SharedWeights(value)


def test_every_keyword_has_a_checked_form_and_is_documented():
    keywords = set(ort.SessionOptions.__annotations__)
    assert {each.name for each in dataclasses.fields(Options)} == keywords - {"provider_options"}
    assert [key for key in keywords if f" {key}: " not in ort.SessionOptions.__doc__] == []


@linux_only
def test_sharing_an_arena_saves_memory():
    own, shared = (
        float(run_scenario("shared_arena", kind, env={"MALLOC_PERTURB_": None}).stdout)
        for kind in ("own", "shared")
    )
    assert own > 3.5 and shared < 2.5
