"""`ort-inspect` with real inputs, and looking inside a model."""

import io
import json
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi.cli import main

import models
from support import f32

ROOT_OF = "(float[N] x, float[N] k) => (float[N] y) {{ [step] a = {}(x, k)  y = Sqrt(a) }}"


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    """Runs the command beside two models, and gives its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)
    Path("add.onnx").write_bytes(models.build(ROOT_OF.format("Add")))
    Path("mul.onnx").write_bytes(models.build(ROOT_OF.format("Mul")))
    return lambda line: (main(line.split()), *capsys.readouterr())


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_the_summary_and_the_nodes(inspect):
    Path("m.onnx").write_bytes(models.perceptron(100, 30, 2).SerializeToString())
    _, text, _ = inspect("m.onnx --nodes")
    assert all(part in text for part in ("3,060", "12.2 kB", "2 MatMul, 2 Tanh", "h1, w1 -> m1"))
    assert "->" not in inspect("m.onnx")[1]
    report = strict_json(inspect("add.onnx --nodes --json")[1])
    assert (report["parameters"], report["operators"]) == (0, {"Add": 1, "Sqrt": 1})
    assert (report["nodes"][0]["name"], report["nodes"][0]["inputs"]) == ("step", ["x", "k"])


def test_a_run_shows_ranges_and_flags_nan(inspect):
    np.savez("in.npz", x=f32(3, 8, -5, np.inf))
    status, text, _ = inspect("add.onnx --run --runs 1 --inputs in.npz")
    assert status == 0 and "2 to 3  <-- 1 NaN, 1 infinite" in text and "--trace" in text
    assert "Made up, as the file lacks them: 'k'." in text
    report = strict_json(inspect("add.onnx --run --runs 1 --inputs in.npz --json")[1])
    assert report["run"]["ranges"]["y"] == {"minimum": 2, "maximum": 3, "nans": 1, "infinities": 1}
    assert report["made_up_inputs"] == ["k"]


def test_a_trace_fails_on_nan(inspect):
    np.savez_compressed("in.npz", f32(-5), f32(1))
    status, text, errors = inspect("add.onnx --trace --inputs in.npz")
    assert (status, errors) == (1, "") and "NaN first appears in 'y' (Sqrt)." in text
    status, text, _ = inspect("add.onnx --trace --inputs in.npz --json")
    assert status == 1 and strict_json(text)["trace"]["first_nan"]["name"] == "y"
    assert inspect("add.onnx --trace")[0] == 0


def test_a_comparison_fails_on_a_difference(inspect):
    status, text, _ = inspect("add.onnx --against mul.onnx")
    assert status == 1 and "first differ in 'a' (Add node 'step'), by up to 1," in text
    status, text, _ = inspect("add.onnx --against mul.onnx --value x=-0.5 --json")
    assert status == 1 and strict_json(text)["trace"]["outputs"][0]["error"] == "inf"
    for same in (
        "--against mul.onnx --tolerance 0.5",
        "--against add.onnx",
        "--against-provider cpu",
    ):
        status, text, _ = inspect(f"add.onnx {same}")
        assert status == 0 and "No value differs" in text
    assert "cudda" in inspect("add.onnx --against-provider cudda")[2]
    assert "absent.onnx" in inspect("add.onnx --against absent.onnx")[2]


def test_saved_text_and_low_precision(inspect):
    graph = "(string[1] s, bfloat16[1] b) => (float[1] y, float[1] z) { y = Cast<to=1>(s)  z = Cast<to=1>(b) }"
    Path("m.onnx").write_bytes(models.build(graph))
    np.savez("in.npz", s=np.array(["7"]), b=np.array([2.5], ml_dtypes.bfloat16))
    outputs = strict_json(inspect("m.onnx --trace --inputs in.npz --json")[1])["trace"]["outputs"]
    assert [row["maximum"] for row in outputs] == [7, 2.5]


class LeavesAMark:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def archive_of_text(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.npy", "These are not numbers.")


BAD_FILES = {
    "pickled objects": saved(np.savez, x=np.array([LeavesAMark()])),
    "Did you mean 'x'": saved(np.savez, xx=f32(1)),
    "by position and by name": saved(np.savez, f32(1), x=f32(1)),
    "float64": saved(np.savez, x=np.ones(1)),
    "no arrays": saved(np.savez),
    "not an archive": saved(np.save, f32(1)),
    "damaged": saved(np.savez, x=f32(1))[:-30],
    "Cannot read 'x' in": saved(archive_of_text),
    "No such file": None,
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_a_bad_file_of_inputs_gives_one_line(inspect, words):
    if BAD_FILES[words]:
        Path("in.npz").write_bytes(BAD_FILES[words])
    status, _, errors = inspect("add.onnx --trace --inputs in.npz")
    assert status == 1 and words in errors and len(errors.splitlines()) == 1
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    "flags",
    ["--inputs in.npz", "--trace --runs 2", "--trace --tolerance 1", "--against a --tolerance nan"],
)
def test_flags_that_do_not_go_together(inspect, flags):
    with pytest.raises(SystemExit, match="2"):
        inspect(f"add.onnx {flags}")


def test_repeated_layers_are_folded(inspect):
    names = [f"layer.{number}.{part}" for number in range(12) for part in "kv"]
    graph = ort.Graph()
    for name in names:
        size = 3 if name == "layer.5.v" else 2
        graph.node("Sqrt", graph.input(name, "f4", [size]), outputs=f"new.{name}")
        graph.output(f"new.{name}", "f4", [size])
    graph.save("m.onnx")
    text = inspect("m.onnx --run --runs 1 --value layer.3.k=-1 --value layer.9.k=4")[1]
    inputs = text.partition("Inputs\n")[2].partition("\n\n")[0]
    labels = ["layer.{0..11}.k", "layer.{0..4}.v", "layer.5.v", "layer.{6..11}.v"]
    assert [line.split()[0] for line in inputs.splitlines()] == labels
    assert "new.layer.{0..11}.k  float32  [2]  1 to 2  <-- 2 NaN" in text
    assert len(strict_json(inspect("m.onnx --json")[1])["inputs"]) == 24


@pytest.mark.parametrize(
    ("declared", "channels", "flags", "shape"),
    [
        ("N,C,H,W", 3, "", [1, 3, 224, 224]),
        ("?,?,?,?", 1, "", [1, 1, 224, 224]),
        ("N,3,48,W", 3, "--dim N=2", [2, 3, 48, 224]),
        ("N,C,H,W", 3, "--dim H=32", [1, 3, 32, 224]),
        ("N,H,W,3", None, "", [1, 224, 224, 3]),
        ("N,1,sequence,sequence", None, "", [1, 1, 1, 1]),
    ],
)
def test_an_image_of_dynamic_size(inspect, declared, channels, flags, shape):
    graph = f"(float[{declared}] x) => (float[] y, float[] z) {{ y = Neg(x)  z = Conv(x, w) }}"
    if channels:
        model = models.build(graph, w=np.ones((1, channels, 7, 7), "f"))
    else:
        model = models.build(graph.replace("Conv(x, w)", "Abs(x)"))
    Path("m.onnx").write_bytes(model)
    report = strict_json(inspect(f"m.onnx --run --runs 1 --json {flags}")[1])
    assert report["run"]["outputs"]["y"]["shape"] == shape


@pytest.fixture
def cached(inspect):
    """A decoder whose logits are the sum of its cache, which must fit its mask and 7 places."""
    graph = """(int64[batch,sequence_length] input_ids, float[batch,past_sequence_length] past,
        int64[batch,total_sequence_length] attention_mask)
        => (float[batch,1] logits, float[batch,total_sequence_length] present) {
        new = Cast<to=1>(input_ids)  present = Concat<axis=1>(past, new)
        mask = Cast<to=1>(attention_mask)  both = Concat<axis=0>(present, mask)
        length = Shape<start=1>(present)  zero = Gather(table, length)
        sums = ReduceSum(present, axes)  logits = Add(sums, zero)
    }"""
    Path("m.onnx").write_bytes(models.build(graph, axes=np.array([1]), table=np.zeros(8, "f")))


def test_a_decoder_is_given_a_stream_to_paste(inspect, cached):
    program = inspect("m.onnx")[1].partition("# To run it:")[2]
    exec(program, scope := {})
    assert "mask" not in program and scope["stream"].length == 1


def test_a_decoder_is_timed_with_the_lengths_that_are_given(inspect, cached):
    line = "m.onnx --run --runs 3 --json --dim sequence_length=5"
    for flags, total in ("", 6), ("--dim past_sequence_length=2", 7), ("--value past=3", 8):
        trial = strict_json(inspect(f"{line} {flags}")[1])["run"]
        assert (trial["ranges"]["logits"]["maximum"], trial["runs"]) == (total, 3)


def test_rounding_alone_fails_only_a_tolerance_that_is_given(inspect):
    squares = " ".join(f"v{at + 1} = Mul(v{at}, v{at})" for at in range(8))
    graph = f"(float x) => (float y) {{ v0 = Mul(x, w)  {squares}  y = Sign(v8) }}"
    for name, w in ("same", 1), ("rounded", 1 + 1e-5), ("wrong", 1.01):
        Path(name).write_bytes(models.build(graph, w=np.float32(w)))
    status, text, _ = inspect("same --against rounded --json")
    assert status == 0 and strict_json(text)["trace"]["only_rounding"]
    assert inspect("same --against rounded --tolerance 1e-4")[0] == 1
    assert inspect("same --against wrong")[0] == 1


def save_decoder(mask_length):
    """Its mask must be as long as its past and its new tokens together."""
    model = models.proto(
        """(float[batch,sequence_length] new, float[batch,past_sequence_length] past, float[batch,L] mask)
        => (float[batch,?] y) { present = Concat<axis=1>(past, new)  y = Concat<axis=0>(present, mask) }"""
    )
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = mask_length
    model.graph.output[0].type.tensor_type.ClearField("shape")
    Path("m.onnx").write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    ("mask_length", "flags", "length"),
    [
        ("past_sequence_length + sequence_length", "", 2),
        ("past_sequence_length + 1", "--dim past_sequence_length=7", 8),
        ("2*half+sequence_length", "--dim half=3 --dim past_sequence_length=6", 7),
        ("total_sequence_length", "--dim sequence_length=4", 5),
        ("past_sequence_length + sequence_length", "--shape new=1,3", 4),
        ("past_sequence_length + sequence_length", "--inputs in.npz", 5),
    ],
)
def test_a_dimension_that_is_a_sum(inspect, mask_length, flags, length):
    save_decoder(mask_length)
    np.savez("in.npz", new=np.ones((1, 5), "f"), mask=np.ones((1, 5), "f"))
    report = strict_json(inspect(f"m.onnx --run --runs 1 --json {flags}")[1])
    assert report["run"]["outputs"]["y"]["shape"] == [2, length]


@pytest.mark.parametrize(
    "name", ["open('evaluated', 'w') and 2", "9**9**9", "0", "9" * 5000 + " + 1"], ids=len
)
def test_a_dimensions_name_is_never_evaluated(inspect, name):
    save_decoder(name)
    assert "'mask': np.ones((1, 1), np.float32)" in inspect("m.onnx")[1]
    assert not Path("evaluated").exists()
