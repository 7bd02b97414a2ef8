"""What a trace records, and whom it blames for a NaN."""

import io
import os
import pickle
import re
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import ort_cffi as ort

import models
from support import UNPOISONED, f32, in_subprocess, linux_only

INF = np.inf
# glibc would otherwise keep a varying amount of what has been freed.
RETURNS_FREED_MEMORY = {**UNPOISONED, "MALLOC_MMAP_THRESHOLD_": "131072"}


def traced(body, *x, **weights):
    model = models.build(f"(float[N] x) => (float[N] y) {{ {body} }}", **weights)
    return ort.trace(model, [f32(*x)])


def blamed(found):
    return tuple(row and row.name for row in (found.first_nan, found.nan_cause))


def test_the_figures_of_a_value():
    found = traced("[logarithm] a = Log(x)  y = Neg(a)", 1, 0, 0, -1, INF, np.e**2)
    assert found["a"] == ort.TraceRow(
        "a", "Log", "logarithm", "float32", (6,), 0, pytest.approx(2), 1, 3, 2
    )
    assert [(row.name, row.operator) for row in found] == [
        ("x", "input"),
        ("a", "Log"),
        ("y", "Neg"),
    ]
    assert found[-1] == found.outputs[0] and "a" in found and "b" not in found
    assert pickle.loads(pickle.dumps(found)) == found


def test_a_value_that_is_measured_in_pieces():
    x = np.zeros(200_000, "f")
    x[[0, 70_000, 140_000, -1]] = np.nan, -3, np.nan, 5
    row = ort.trace(models.identity("float[N]"), [x])["y"]
    assert (row.minimum, row.maximum, row.nans) == (-3, 5, 2)


def test_values_of_every_kind():
    model = models.build(
        """(float[1,2] x, optional(float) absent, seq(int64[1]) given) => (float[1,2] y) {
            y = Relu(x)  text = Cast<to=8>(x)  flags = Less(x, y)  half = Cast<to=10>(x)
            square = Mul(half, half)  brain = Cast<to=16>(x)  eight = Cast<to=17>(x)
            four = QuantizeLinear(x, one, zero)  empty = Slice(x, start, start)
            items = SequenceConstruct(x, y)  rows = ai.onnx.ml.ZipMap<classlabels_strings=["a", "b"]>(x)
            nothing = Identity(absent)  large = SequenceAt(given, first)
        }""",
        one=np.float32(1),
        zero=np.zeros((), ml_dtypes.int4),
        start=np.array([0]),
        first=np.array(0),
    )
    large = 2**62 + 1
    found = ort.trace(model, {"x": [[-2, 3]], "given": [[large]]}, against=model)
    assert {row.name: (row.type, row.shape, row.minimum, row.maximum) for row in found} == {
        "x": ("float32", (1, 2), -2, 3),
        "given": ("sequence", (1,), large, large),
        "y": ("float32", (1, 2), 0, 3),
        "text": ("string", (1, 2), None, None),
        "flags": ("bool", (1, 2), 0, 1),
        "half": ("float16", (1, 2), -2, 3),
        "square": ("float16", (1, 2), 4, 9),
        "brain": ("bfloat16", (1, 2), -2, 3),
        "eight": ("float8_e4m3fn", (1, 2), -2, 3),
        "four": ("int4", (1, 2), -2, 3),
        "empty": ("float32", (0, 2), None, None),
        "items": ("sequence", (2,), -2, 3),
        "rows": ("sequence", (1,), -2, 3),
        "nothing": ("none", (), None, None),
        "large": ("int64", (1,), large, large),
    }
    assert [row.differs for row in found.rows[2:]] == [False] * 13


ATTENTION = "scores = Exp(x)  masked = Add(scores, mask)  attention = Softmax(masked)"


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("a = Exp(x)  b = Neg(a)  y = Add(a, b)", [1, 100], ("y", "a")),
        ("a = Neg(x)  y = Sqrt(a)", [1, 0], ("y", None)),
        ("a = Neg(x)  y = Relu(a)", [1, np.nan], ("x", None)),
        ("a = Neg(x)  y = Add(a, x)", [1, INF], ("y", "x")),
        ("a = Neg(x)  y = Add(a, broken)", [1, 1], ("broken", None)),
        ("y = Mul(x, mask)", [0, 0], ("y", "mask")),
        (f"{ATTENTION}  y = Relu(attention)", [1, 2], (None, None)),
        (f"{ATTENTION}  a = Neg(attention)  y = Sqrt(a)", [1, 2], ("y", None)),
        (f"{ATTENTION}  y = Relu(attention)", [100, 2], ("attention", "scores")),
        (f"{ATTENTION}  y = Relu(attention)", [1, 100], ("masked", "scores")),
        ("masked = Add(x, mask)  a = Mul(masked, x)  y = Softmax(a)", [1e30, 1], ("y", "a")),
        ("masked = Add(x, mask)  y = Div(masked, x)", [0, 1], ("y", None)),
        ("a = Log(x)  y = Softmax(a)", [0, 0], ("y", "a")),
    ],
    ids=[
        "overflow",
        "no infinity",
        "NaN in the feed",
        "infinity in the feed",
        "NaN in a weight",
        "infinity in a weight",
        "a mask alone",
        "a fault after a mask",
        "overflow beside a mask",
        "overflow under a mask",
        "overflow after a mask",
        "0/0 beside a mask",
        "a row that is all masked",
    ],
)
def test_the_first_nan_and_its_cause(body, x, expected):
    weights = {"mask": f32(0, -INF), "broken": f32(1, np.nan)}
    used = {name: array for name, array in weights.items() if f"{name})" in body}
    assert blamed(traced(body, *x, **used)) == expected


def test_a_nan_that_reaches_no_output_is_said_to_be_harmless():
    found = traced("root = Sqrt(x)  bad = IsNaN(root)  y = Where(bad, x, root)", -1)
    assert found.first_nan.name == "root" and "No NaN reaches an output." in str(found)


def test_subgraphs_and_functions_count_as_one_node():
    model = models.build(
        """(float[N] x, bool flag) => (float[N] y) {
            chosen = If(flag) <
                then_branch = yes () => (float[N] a) { a = Sub(huge, huge) },
                else_branch = no () => (float[N] b) { b = Neg(x) }
            >
            huge = Exp(x)  y = test.Root(chosen)
        }
        <domain: "test", opset_import: ["": 21]> Root (a) => (b) { h = Identity(a)  b = Sqrt(h) }"""
    )
    found = ort.trace(model, [[100], True])
    assert [row.name for row in found] == ["x", "flag", "huge", "chosen", "y"]
    assert blamed(found) == ("chosen", "huge")
    assert ort.trace(model, [[1], False]).first_nan.operator == "Root"


def test_a_branch_that_gives_an_outer_value():
    model = models.build(
        """(float[N] x, bool flag) => (float[N] y) {
            a = Sqrt(x)
            y = If(flag) <
                then_branch = same () => (float[N] a) {},
                else_branch = negated () => (float[N] b) { b = Neg(x) }
            >
        }"""
    )
    found = ort.trace(model, [[-1], True])
    assert [row.name for row in found if row.nans] == ["a", "y"]


def test_a_model_that_loads_only_once_it_is_optimised():
    """The CPU has no kernel for this Dropout, which the optimiser removes."""
    model = models.build("(float[N] x) => (float[N] y) { a = Dropout(x)  y = Sqrt(a) }", opset=6)
    found = ort.trace(model, [[-1]])
    assert not found.rows and found.first_nan is found.outputs[0]
    assert "Only the outputs were traced" in str(found) and "Dropout" in found.outputs_only


def test_a_python_operator():
    @ort.operator(domain="test", inputs=[np.float32], outputs=[np.float32])
    def Root(x):
        return np.where(x < 0, np.float32("nan"), x)

    model = models.build("(float[N] x) => (float[N] y) { a = test.Root(x)  y = Neg(a) }")
    assert ort.trace(model, [[-1]], operators=[Root]).first_nan.name == "a"


def test_a_model_of_machine_learning_operators_alone():
    model = models.proto(
        "(float[N,2] x) => (float[N,2] y) { a = ai.onnx.ml.Binarizer(x)  y = ai.onnx.ml.Binarizer(a) }"
    )
    kept = [opset for opset in model.opset_import if opset.domain == "ai.onnx.ml"]
    model.ClearField("opset_import")
    model.opset_import.extend(kept)
    assert [row.maximum for row in ort.trace(model, [[[5, 0]]])] == [5, 1, 1]


def test_only_what_the_chosen_outputs_need_is_traced():
    model = models.build(
        """(float[N] x, float[N] other) => (float[N] y, float[N] z) {
            a = Neg(x)  places = NonZero(a)  y = Gather(a, places)  z = Sqrt(other)
        }"""
    )
    found = ort.trace(model, {"x": [1, 2]}, outputs=["y"], against={})
    assert [row.name for row in found] == ["x", "a", "places", "y"] and len(found.outputs) == 1


def test_the_first_opset():
    model = models.build("(bool[1] x) => (bool[1] y) { a = Not(x)  y = Not(a) }", opset=1)
    assert [row.maximum for row in ort.trace(model, [[True]])] == [1, 0, 1]


def test_a_graph_a_frame_and_chosen_values():
    graph = ort.Graph()
    root = graph.node("Sqrt", graph.input("x", np.float32, ["N"]), outputs="root")
    graph.output(graph.node("Neg", graph.node("Abs", root), outputs="y"), np.float32)
    before = repr(graph)
    found = ort.trace(graph, pd.DataFrame({"x": f32(4, -1)}), expose=["root"], against=graph)
    assert [row.name for row in found] == ["x", "root", "y"] and found.first_nan.name == "root"
    assert found.first_difference is None and repr(graph) == before


@linux_only
@in_subprocess(timeout=60)
def test_models_that_can_be_read_only_once(tmp_path):
    model, feed = models.perceptron(2, 2), [[[1, 2]]]
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[model.SerializeToString()]).start()
    expected = ort.trace(model, feed, against={})
    assert ort.trace(io.BytesIO(model.SerializeToString()), feed, against=pipe) == expected
    with pytest.raises(ort.ModelError, match="open as text"):
        ort.trace(io.StringIO("m.onnx"), feed)


def test_external_data_and_options_that_write(tmp_path):
    path = models.save_with_external_data(models.perceptron(32, 32), tmp_path / "m.onnx")
    feed, saved = [np.ones((1, 32), "f")], tmp_path / "saved.onnx"
    found = ort.trace(path, feed, save_optimized=saved, optimization="basic")
    assert not saved.exists()
    assert found == ort.trace(path.read_bytes(), feed, data_dir=tmp_path)
    zeroed = ort.trace(path, feed, initializers={"w0": np.zeros((32, 32), "f")})
    assert zeroed["m0"].maximum == 0 < found["m0"].maximum


def test_ort_format_has_only_its_outputs(tmp_path):
    model = models.build("(float[N] x) => (float[N] y) { a = Neg(x)  y = Sqrt(a) }")
    ort.Graph(model).save(tmp_path / "m.ort")
    found = ort.trace(tmp_path / "m.ort", [[1]])
    assert not found.rows and found.first_nan is found.outputs[0] and "ORT format" in str(found)
    assert found.first_nan.operator == "output"
    found = ort.trace(model, [[-1]], against=tmp_path / "m.ort")
    assert found.outputs[0].differs is False and found.unmatched == ("a",)


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"feed": {"x": [[1] * 16]}}, ort.InputError, "Did you mean 'x0'"),
        ({"feed": {"x0": [[1] * 16], "z": 1}, "against": {}}, ort.InputError, "no input 'z'"),
        ({"tolerance": np.nan}, ort.InputError, "tolerance="),
        ({"tolerance": "1"}, ort.InputError, "tolerance="),
        ({"max_bytes": 0}, ort.InputError, "max_bytes="),
        ({"against": ("a", "b")}, ort.InputError, "against="),
        ({"against": "absent.onnx"}, ort.ModelError, "absent.onnx"),
        ({"against": {"providers": ["cudda"]}}, ort.ProviderError, "cudda"),
        ({"expose": ["y1"]}, ort.InputError, "nearest names are: 'y0'"),
        ({"thread": 1}, TypeError, "Did you mean 'threads'"),
    ],
)
def test_bad_arguments(keywords, error, words):
    with pytest.raises(error, match=words):
        ort.trace(**{"model": models.relus(1), "feed": [[[1] * 16]], **keywords})


def peak_bytes():
    """Unlike `getrusage`, this does not start from the peak of the parent process."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@linux_only
@in_subprocess(env=RETURNS_FREED_MEMORY)
def test_memory_stays_within_the_bound_where_the_feed_shows_the_shapes():
    nodes = " ".join(f"v{index + 1} = Neg(v{index})" for index in range(100))
    model = models.build(f"(float[N] v0) => (float[N] v100) {{ {nodes} }}")
    ort.trace(model, [f32(1)])
    before = peak_bytes()
    found = ort.trace(model, {"v0": np.ones(10**6, "f")}, max_bytes=10**8)
    assert found["v99"].minimum == -1 and peak_bytes() - before < 1.4 * 10**8


@linux_only
@in_subprocess(env=RETURNS_FREED_MEMORY)
def test_memory_stays_within_the_bound():
    """The values of the two models have 800 MB, and nothing declares their shapes."""
    nodes = " ".join(f"v{index + 1} = Neg(v{index})" for index in range(100))
    model = models.build(
        f"(float x, int64[1] size) => (float[] v100) {{ v0 = Expand(x, size) {nodes} }}"
    )
    ort.trace(model, [1, [1]])
    before = peak_bytes()
    found = ort.trace(model, [1, [10**6]], against=model, max_bytes=10**8)
    growth = peak_bytes() - before
    assert found["v99"].minimum == -1 and growth < 1.4 * 10**8
