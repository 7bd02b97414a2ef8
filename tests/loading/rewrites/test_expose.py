"""`expose=` makes inner values outputs."""

import pickle

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import WARM, assert_same, f32

# The runtime would fuse the MatMul, the Add and the Relu into one node, and fold the Neg away.
DENSE = """(float[N,2] x) => (float[N,2] y) {
    product = MatMul(x, w)  bias = Neg(b)  biased = Add(product, bias)  y = Relu(biased)
}"""
FEED = {"x": f32([1, 2])}
EXPECTED = {"y": f32([0, 1]), "product": f32([2, 4]), "bias": f32(-3, -3), "biased": f32([-1, 1])}


def dense():
    return models.proto(DENSE, w=2 * np.eye(2, dtype="f"), b=f32(3, 3))


def check(session, *names):
    outputs = session.run(FEED)
    assert outputs.keys() == ["y", *names] == [value.name for value in session.outputs]
    assert_same(outputs.values(), [EXPECTED[name] for name in ["y", *names]])


@pytest.mark.parametrize(
    ("expose", "names"),
    [
        ("all", ["product", "bias", "biased"]),
        ("product", ["product"]),
        (["biased", "y", "product", "biased"], ["biased", "product"]),
        (iter(["bias"]), ["bias"]),
        ([], []),
    ],
)
def test_values_that_fusion_would_remove_follow_the_models_own(expose, names):
    session = ort.Session(dense().SerializeToString(), expose=expose)
    for _ in range(WARM):
        check(session, *names)
    assert {value.dtype for value in session.outputs} == {np.dtype("float32")}


def test_inputs_weights_and_values_that_are_not_float_tensors():
    model = models.build(
        """(float16[2] x) => (float16[2] y) {
            square = Mul(x, x)  y = Add(square, w)  text = Cast<to=8>(count)
            is_zero = Equal(count, count)  items = SequenceConstruct(count, count)
        }""",
        w=np.ones(2, "f2"),
        count=np.array([7]),
    )
    session = ort.Session(model, expose=["x", "w", "square", "text", "is_zero", "items"])
    _, *values = session([2, 3])
    halves = [np.array(pair, "f2") for pair in ([2, 3], [1, 1], [4, 9])]
    assert_same(values, [*halves, np.array(["7"], object), np.array([True]), [np.array([7])] * 2])


@pytest.mark.parametrize("map_weights", [False, True])
def test_external_data_the_cache_and_pickling(tmp_path, caplog, map_weights):
    path = models.save_with_external_data(dense(), tmp_path / "m.onnx")
    options = {"cache_dir": tmp_path / "cache", "map_weights": map_weights}
    for names in [["product"], [], ["biased", "bias"]] * 2:
        session = ort.Session(path, expose=names, **options)
        check(session, *names)
        check(pickle.loads(pickle.dumps(session)), *names)
    assert "without the cache" not in caplog.text


def test_a_shared_weight_is_shown_only_if_it_is_asked_for():
    model = models.perceptron(64, 64).SerializeToString()
    weights = ort.SharedWeights(model)
    for expose, names in ("w0", ["h1", "w0"]), ("all", ["h1", "m0"]):
        session = ort.Session(model, weights=weights, expose=expose)
        assert session(np.ones((1, 64), "f")).keys() == names


def test_the_scores_under_a_zip_map():
    rows, scores = ort.Session(models.zip_map(), expose="all")([[-1, 2, 3]])
    assert rows == [{0: 0, 1: 2, 2: 3}] and scores.tolist() == [[0, 2, 3]]


def test_asking_a_run_for_an_inner_value_says_how():
    with pytest.raises(ort.InputError, match=r"no output 'product'.*expose="):
        ort.Session(dense().SerializeToString()).run(FEED, ["product"])


@pytest.mark.parametrize(
    ("model", "expose", "words"),
    [
        (dense().SerializeToString(), ["biasd"], "nearest names are: 'biased', 'bias'"),
        (dense().SerializeToString(), ["???", "!"], r"\.nodes lists them. Also not found: '!'"),
        (dense().SerializeToString(), [""], "no such value"),
        (dense().SerializeToString(), [3], "expose= takes valid text"),
        (dense().SerializeToString(), True, "expose= takes a list"),
        (models.counting_loop(), ["next"], "inside a subgraph"),
    ],
    ids=["misspelt", "unlike any", "empty", "number", "flag", "nested"],
)
def test_bad_names(model, expose, words):
    with pytest.raises(ort.InputError, match=words):
        ort.Session(model, expose=expose)


def test_models_that_cannot_expose(tmp_path):
    ort.Session(models.relus(1), save_optimized=tmp_path / "m.ort", optimization="basic")
    with pytest.raises(ort.ModelError, match="needs the ONNX form"):
        ort.Session(tmp_path / "m.ort", expose="all")
    with pytest.raises(ort.ModelError, match="HTML"):
        ort.Session(b"<html>", expose=["x"])
