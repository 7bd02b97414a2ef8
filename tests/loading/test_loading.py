"""Loading models, their descriptions, and the session's options."""

import dataclasses
import io
import os
import pickle
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest

import ort_cffi as ort

import models
from support import WARM, f32, isolated, linux_only, runtime_is_at_least

ADD = "(float[N] x) => (float[N] y) { v = Neg(w)  y = Add(x, v) }"
loaders = pytest.mark.parametrize("load", [ort.Session, ort.inspect_model])


def checkpoint():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("archive/data.pkl", pickle.dumps({}))
    return archive.getvalue()


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    return models.save_with_external_data(models.proto(ADD, w=f32(1, 2)), tmp_path / "model/m.onnx")


@loaders
def test_description(load):
    model = models.proto(
        """(float[N,3,?] a, int64 b, string[] c, seq(map(string, float)) d,
            optional(seq(bfloat16[2])) e, float[2] w) => (float[N,3,?] y) { y = Relu(a) }""",
        w=f32(1, 2),
    )
    model.producer_name, model.domain, model.doc_string, model.model_version = "p", "d", "é", 7
    model.graph.doc_string = "g"
    onnx.helper.set_model_props(model, {"k": "v", "empty": ""})
    described = load(model.SerializeToString())
    a, b, c, d, e = described.inputs
    assert (a.name, a.dtype, a.shape, a.dim_names) == (
        "a",
        np.float32,
        (None, 3, None),
        ("N", None, None),
    )
    assert (b.shape, b.dim_names, c.shape, c.dtype) == ((), (), None, object)
    assert (d.type.kind, d.type.element.key, d.dtype, d.shape) == ("sequence", object, None, None)
    assert repr(a) == "ValueInfo('a', tensor(float32, [N, 3, ?]))"
    assert str(e.type) == "optional(sequence(tensor(bfloat16, [2])))"
    assert [info.name for info in described.overridable_initializers] == ["w"]
    assert described.metadata == ort.Metadata(
        "p", "main", "d", "é", "g", 7, {"k": "v", "empty": ""}
    )
    assert pickle.loads(pickle.dumps((a, e, described.metadata))) == (a, e, described.metadata)
    with pytest.raises(dataclasses.FrozenInstanceError):
        a.name = "b"
    with pytest.raises(TypeError):
        described.metadata.custom["k"] = "w"


def test_inspection_needs_no_kernels_or_weights(external):
    (external.parent / "weights.bin").unlink()
    assert ort.inspect_model(external).outputs[0].shape == (2,)
    graph = (
        "(float[N,2] x, seq(map(int64, float)) s, optional(bool) o, float[] u) => (float[N,2] y)"
    )
    known = ort.inspect_model(models.build(graph + "{ y = Relu(x) }"))
    custom = ort.inspect_model(models.build(graph + "{ y = test.Unknown(x) }"))
    assert (custom.inputs, custom.outputs) == (known.inputs, known.outputs)
    assert custom.opsets == {"ai.onnx": 21, "test": 1}
    with pytest.raises(ort.ModelError, match=r"Unknown.*operators="):
        ort.Session(models.build(graph + "{ y = test.Unknown(x) }"))


@pytest.mark.skipif(not runtime_is_at_least(32), reason="this runtime has no newer types")
def test_element_types_newer_than_ours():
    float6 = models.passthrough(onnx.helper.make_tensor_type_proto(27, [2]))
    assert ort.inspect_model(float6).inputs[0].dtype is None
    # The runtime loads no type that we lack, so forget one.
    isolated("""
        import onnx
        from ort_cffi.types import dtypes
        del dtypes._BY_CODE[26]
        session = ort.Session(models.passthrough(onnx.helper.make_tensor_type_proto(24, [2])))
        assert (session.inputs[0].dtype, session.inputs[0].shape) == (None, (2,))
        with pytest.raises(ort.OrtError):
            session(np.ones(2, "u1"))
    """)


@loaders
@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (b"", "empty"),
        (models.relus(4)[:60], "cut short"),
        (checkpoint(), "PyTorch checkpoint"),
        (pickle.dumps({}, protocol=2), "PyTorch checkpoint"),
        (b'\x02\0\0\0\0\0\0\0{"a"', "safetensors"),
        (b"\xff" * 100, "not an ONNX model"),
        (
            models.build(ADD, opset=99, w=f32(1)),
            r"opset 99, and ONNX Runtime .* up to \d+\. Upgrade",
        ),
        (
            b"\x08\x63" + models.relus(1)[2:],
            r"IR version 99, and ONNX Runtime .* up to \d+\. Upgrade",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file_names_its_cause(load, tmp_path, capfd, contents, cause):
    (tmp_path / "m.onnx").write_bytes(contents)
    for model in contents, tmp_path / "m.onnx":
        with pytest.raises(ort.ModelError, match=cause) as caught:
            load(model)
        assert "::" not in str(caught.value)
    assert capfd.readouterr().err == ""


def test_every_cut_and_flip_is_an_error_or_a_model():
    isolated("""
        model = models.zip_map()
        for size in range(len(model) - 16):
            with pytest.raises(ort.ModelError):
                ort.Session(model[:size])
        for at in range(len(model)):
            for load in ort.Session, ort.inspect_model:
                try:
                    load(model[:at] + bytes([model[at] ^ 0x85]) + model[at + 1:])
                except ort.ModelError:
                    pass
    """)


@loaders
def test_not_a_file(load, external):
    with pytest.raises(ort.ModelError, match=r"folder.*m\.onnx"):
        load(external.parent)
    with pytest.raises(ort.ModelError, match="no such file"):
        load("nowhere.onnx")
    with pytest.raises(ort.ModelError, match="SerializeToString"):
        load(models.proto(ADD))
    with pytest.raises(ort.ModelError, match="null"):
        load(f"{external}\0")


def test_external_data_is_never_taken_from_the_working_directory(external, monkeypatch):
    monkeypatch.chdir(external.parent)
    with pytest.raises(ort.ModelError, match=r"weights\.bin.*data_dir="):
        ort.Session(external.read_bytes())
    weights = {"weights.bin": (external.parent / "weights.bin").read_bytes()}
    for options in {"data_dir": external.parent}, {"external_data": weights}:
        assert ort.Session(external.read_bytes(), **options)([0, 0])[0].tolist() == [-1, -2]


def test_external_data_in_another_folder(external, tmp_path):
    moved = external.rename(tmp_path / "m.onnx")
    with pytest.raises(ort.ModelError, match=r"weights\.bin.* is not in"):
        ort.Session(moved)
    assert ort.Session(moved, data_dir=external.parent)([0, 0])[0].tolist() == [-1, -2]


@linux_only
def test_odd_paths(external, tmp_path):
    folder = external.parent.rename(tmp_path / os.fsdecode(b"caf\xe9 \n\xf0\x9f\x99\x82"))
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for blob, name in enumerate(["m.onnx", "weights.bin"]):
        (folder / str(blob)).write_bytes((folder / name).read_bytes())
        (snapshot / name).symlink_to(folder / str(blob))
    for path in folder / "m.onnx", snapshot / "m.onnx":
        assert ort.Session(path)([0, 0])[0].tolist() == [-1, -2]


@pytest.mark.parametrize("name", ["saved.onnx", "saved.ort"])
def test_saving_the_optimised_model(external, tmp_path, name):
    ort.Session(external, save_optimized=tmp_path / name, optimization="basic").close()
    (external.parent / "weights.bin").unlink()
    renamed = (tmp_path / name).rename(tmp_path / "no extension")
    assert ort.Session(renamed)([0, 0])[0].tolist() == [-1, -2]
    assert ort.inspect_model(renamed).opsets["ai.onnx"] == 21
    assert b"Neg" not in renamed.read_bytes()


def test_saving_never_overwrites_the_source(external):
    with pytest.raises(ort.InputError, match="being read"):
        ort.Session(external, save_optimized=external)


@pytest.mark.parametrize(
    "options",
    [
        {"threads": 1},
        {"threads": 2, "execution_mode": "parallel", "inter_threads": 2},
        {"arena": False, "memory_pattern": False, "deterministic": True},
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


def test_dimension_override():
    assert ort.Session(models.relus(1), dims={"N": 5}).inputs[0].shape == (5, 16)


@pytest.mark.parametrize(
    "override", [[5, 6], np.array([5, 6], ">f4"), f32(5, 0, 6)[::2], f32(5, 6)]
)
def test_initializer_override_reaches_folded_constants(external, override):
    for model in models.build(ADD, w=f32(1, 2)), external:
        given = override.copy() if isinstance(override, list) else override.view()
        session = ort.Session(model, initializers={"w": given})
        assert session([0, 0])[0].tolist() == [-5, -6]


def test_initializer_override_is_the_sessions_own():
    isolated("""
        model = models.build("(float[N] x) => (float[N] y) { y = Add(x, w) }", w=np.zeros(9999, "f"))
        weights = np.ones(9999, "f")
        session = ort.Session(model, initializers={"w": weights})
        weights[:] = 7
        del weights
        assert (session([1])[0] == 2).all()
    """)


def test_close():
    with ort.Session(models.identity("float[2]")) as session:
        binding, stream = session.bind(), session.stream({"y": "x"})
        results = [session(f32(1, 2))[0] for _ in range(WARM)]
    session.close()
    assert session.closed and session.inputs[0].name == "x" and "closed" in repr(session)
    assert results[-1].tolist() == [1, 2]
    for use in (
        lambda: session(f32(1, 2)),
        session.bind,
        binding.run,
        stream.run,
        lambda: pickle.dumps(session),
    ):
        with pytest.raises(ort.OrtError, match="closed"):
            use()


def test_errors_pickle_with_their_code_and_text():
    with pytest.raises(ort.ModelError) as caught:
        ort.Session(b"\xff" * 9)
    assert caught.value.code == 7 and "protobuf" in caught.value.detail.lower()
    for error in caught.value, ort.RunTimeout("late", 1, "text"), ort.InputError("bad"):
        twin = pickle.loads(pickle.dumps(error))
        assert (type(twin), str(twin), twin.code, twin.detail) == (
            type(error),
            str(error),
            error.code,
            error.detail,
        )
    assert issubclass(ort.RunTimeout, TimeoutError) and issubclass(ort.InputError, ValueError)


@loaders
def test_notebook_table_escapes_text(load):
    model = models.proto("(float[N] x) => (float[N] y) { y = Relu(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "<i>"
    onnx.helper.set_model_props(model, {"<script>": "<img src=x>"})
    page = load(model.SerializeToString())._repr_html_()
    assert "&lt;script&gt;" in page and "[&lt;i&gt;]" in page and "<table" in page
    assert "<script" not in page and "<img" not in page


def test_packed_initializer_override():
    model = models.build(
        "() => (float[3] y) { y = DequantizeLinear(w, s) }",
        w=np.zeros(3, ml_dtypes.int4),
        s=np.float32(1),
    )
    assert ort.Session(model, initializers={"w": [1, -8, 7]})()[0].tolist() == [1, -8, 7]


def test_replacing_an_initializer_that_shapes_depend_on():
    model = models.build("(float[6] x) => (float[A,B] y) { y = Reshape(x, s) }", s=np.array([2, 3]))
    new = {"s": np.array([3, 2])}
    for options in {"initializers": new}, {"weights": ort.SharedWeights(new)}:
        assert ort.Session(model, **options)(np.zeros(6, "f"))[0].shape == (3, 2)


@pytest.fixture
def nested_data(tmp_path):
    model = models.proto("""(bool flag) => (float[2] y) { y = If(flag) <
        then_branch = a () => (float[2] p) { p = Add(w, inner) },
        else_branch = b () => (float[2] q) { q = Sub(w, inner) }> }""", w=f32(0, 0))  # fmt: skip
    for branch in model.graph.node[0].attribute:
        branch.g.initializer.append(onnx.numpy_helper.from_array(f32(5, 6), "inner"))
    return models.save_with_external_data(model, tmp_path / "m.onnx")


@linux_only
def test_a_snapshot_whose_subgraphs_have_external_data(nested_data, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in "m.onnx", "weights.bin":
        (snapshot / name).symlink_to(tmp_path / name)
    path = snapshot / "m.onnx"
    assert ort.inspect_model(path).outputs == ort.Session(nested_data).outputs
    compiled = [ort.compile_model(path)] if runtime_is_at_least(32) else []
    sessions = [ort.Session(path, cache_dir=tmp_path / "cache") for _ in range(2)]
    for session in *sessions, *map(ort.Session, [path, ort.Graph(path), *compiled]):
        assert [session(flag)[0].tolist() for flag in (True, False)] == [[5, 6], [-5, -6]]


def test_external_data_in_memory_reaches_subgraphs(nested_data):
    files = {"weights.bin": f32(10, 20, 1, 2, 3, 4).tobytes()}
    for source in nested_data, nested_data.read_bytes():
        session = ort.Session(source, external_data=files)
        assert [session(flag)[0].tolist() for flag in (True, False)] == [[11, 22], [7, 16]]


@pytest.mark.parametrize("option", ["dims", "config", "initializers", "weights"])
def test_an_option_of_the_wrong_kind(option):
    with pytest.raises(ort.InputError, match=f"{option}= takes"):
        ort.Session(models.relus(1), **{option: [3]})
