"""A session finds its external data, and owns it."""

import os
import pickle
import random
import shutil
import tempfile
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import ort_cffi as ort
from ort_cffi import compat

import models
from support import f32, in_subprocess, linux_only, runtime_is_at_least

ADD = "(float[N] x) => (float[N] y) { v = Neg(w)  y = Add(x, v) }"


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    return models.save_with_external_data(models.proto(ADD, w=f32(1, 2)), tmp_path / "model/m.onnx")


@pytest.fixture
def nested_data(tmp_path):
    model = models.proto("""(bool flag) => (float[2] y) { y = If(flag) <
        then_branch = a () => (float[2] p) { p = Add(w, inner) },
        else_branch = b () => (float[2] q) { q = Sub(w, inner) }> }""", w=f32(0, 0))  # fmt: skip
    for branch in model.graph.node[0].attribute:
        branch.g.initializer.append(onnx.numpy_helper.from_array(f32(5, 6), "inner"))
    return models.save_with_external_data(model, tmp_path / "m.onnx")


def test_external_data_is_never_taken_from_the_working_directory(external, monkeypatch):
    monkeypatch.chdir(external.parent)
    with pytest.raises(ort.ModelError, match=r"weights\.bin.*data_dir="):
        ort.Session(external.read_bytes())
    weights = {"weights.bin": (external.parent / "weights.bin").read_bytes()}
    dotted = {"./weights.bin": weights["weights.bin"]}
    for options in (
        {"data_dir": external.parent},
        {"external_data": weights},
        {"external_data": dotted},
    ):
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


SIZE = 5000


def export(path, value):
    """y is x + 3 * value, from a weight of the graph, one of a subgraph, and a constant."""
    weights = np.full(SIZE, value, "f")
    model = models.proto("""(float[1] x, bool c) => (float[N] y) { k = Constant<value_float = 0.0>()
        a = Add(x, w)  b = Add(a, k)  y = If(c) <
        then_branch = t () => (float[N] p) { p = Add(b, inner) },
        else_branch = e () => (float[N] q) { q = Neg(b) }> }""", w=weights)  # fmt: skip
    tensor = onnx.numpy_helper.from_array(weights, "inner")
    model.graph.node[0].attribute[0].CopyFrom(helper.make_attribute("value", tensor))
    model.graph.node[0].attribute[0].t.name = "k"
    model.graph.node[-1].attribute[0].g.initializer.append(tensor)
    aside = Path(tempfile.mkdtemp(dir=path.parent)) / path.name
    options = {"location": "weights.bin", "convert_attribute": True}
    onnx.save(model, aside, save_as_external_data=True, **options)
    for file in aside.parent.iterdir():
        shutil.copyfile(file, path.parent / file.name)  # In place, as most exporters write.
    return path


def answers(session):
    feed = {"x": f32(0), "c": np.array(True)}
    outputs = session.run(feed) if isinstance(session, ort.Session) else session.run(None, feed)
    return set(outputs[0].tolist())


def every_load(path):
    yield ort.Session(path)
    yield ort.Session(path, optimization="none")
    yield ort.Session(path.read_bytes(), data_dir=path.parent)
    yield ort.Session(ort.Graph(path))
    yield ort.Session(path, weights=ort.SharedWeights(path))
    yield ort.Session(path, cache_dir=path.parent / "cache")
    yield ort.Session(path, cache_dir=path.parent / "cache")
    yield pickle.loads(pickle.dumps(ort.Session(path)))
    yield compat.InferenceSession(path)
    if runtime_is_at_least(32):  # Runtime 1.24 writes a subgraph's initializers twice.
        for name in "saved.onnx", "saved.ort":
            yield ort.Session(path, save_optimized=path.parent / name, optimization="basic")
            yield ort.Session(path.parent / name)
        yield ort.Session(ort.compile_model(path))
        ort.compile_model(path, path.parent / "compiled.onnx")
        yield ort.Session(path.parent / "compiled.onnx")


@in_subprocess
def test_writing_over_the_files_leaves_a_session_as_it_was(tmp_path):
    sessions = list(every_load(export(tmp_path / "m.onnx", 1)))
    assert answers(ort.Session(export(tmp_path / "m.onnx", 2))) == {6}
    assert [answers(session) for session in sessions] == [{3}] * len(sessions)
    for file in filter(Path.is_file, tmp_path.iterdir()):
        file.write_bytes(b"")
    assert [answers(session) for session in sessions] == [{3}] * len(sessions)


@in_subprocess
def test_writing_during_a_load_gives_one_model_or_an_error(tmp_path):
    path, weights = export(tmp_path / "m.onnx", 1), tmp_path / "weights.bin"
    model, done = path.read_bytes(), threading.Event()

    def keep_exporting():
        pauses = random.Random(0)
        while not done.wait(pauses.uniform(0, 0.06)):
            weights.write_bytes(np.full(3 * SIZE, pauses.choice([1, 10]), "f").tobytes())
            path.write_bytes(model)

    threading.Thread(target=keep_exporting, daemon=True).start()
    for _ in range(12):
        with suppress(ort.ModelError):
            assert answers(ort.Session(path)) in ({3}, {30})
    done.set()


@linux_only
@pytest.mark.parametrize("map_weights", [False, True])
def test_only_map_weights_maps_the_models_file(tmp_path, map_weights):
    session = ort.Session(export(tmp_path / "m.onnx", 1), map_weights=map_weights)
    assert answers(session) == {3}
    assert (str(tmp_path / "weights.bin") in Path("/proc/self/maps").read_text()) == map_weights


def edit_entries(path, **changes):
    """Change where every external initializer says that its data is. None removes an entry."""
    model = onnx.load(path, load_external_data=False)
    branches = [each.g for node in model.graph.node for each in node.attribute]
    for graph in model.graph, *branches:
        for tensor in graph.initializer:
            entries = {each.key: each.value for each in tensor.external_data} | changes
            del tensor.external_data[:]
            for key, value in entries.items():
                if value is not None:
                    tensor.external_data.add(key=key, value=value)
    path.write_bytes(model.SerializeToString())


@linux_only
def test_tensors_that_do_not_state_their_length(nested_data, tmp_path):
    edit_entries(nested_data, length=None, location="./weights.bin")
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in "m.onnx", "weights.bin":
        (snapshot / name).symlink_to(tmp_path / name)
    files = {"./weights.bin": (tmp_path / "weights.bin").read_bytes()}
    for session in (
        ort.Session(snapshot / "m.onnx"),
        ort.Session(snapshot / "m.onnx", map_weights=True),
        ort.Session(nested_data.read_bytes(), external_data=files),
    ):
        assert [session(flag)[0].tolist() for flag in (True, False)] == [[5, 6], [-5, -6]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"location": "a\0b"}, "NUL"),
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"offset": "4"}, "cut short"),
        ({"offset": "-4"}, "wrong offset"),
        ({"length": "4"}, "wrong offset or length"),
        ({"length": "many"}, "many"),
    ],
    ids=str,
)
def test_a_bad_reference_names_its_cause(external, tmp_path, change, cause):
    (tmp_path / "outside.bin").write_bytes(bytes(8))
    edit_entries(external, **change)
    cached = partial(ort.Session, cache_dir=tmp_path / "cache")
    for load in ort.Session, cached, ort.compile_model, lambda path: ort.Session(ort.Graph(path)):
        with pytest.raises(ort.ModelError, match=cause):
            load(external)


@linux_only
@pytest.mark.parametrize("options", [{}, {"map_weights": True}], ids=str)
def test_a_snapshot_whose_files_are_in_the_shared_store_of_hugging_face(tmp_path, options):
    export(tmp_path / "m.onnx", 1)
    repository = tmp_path / "hub/models--a--b"
    snapshot = repository / "snapshots/1/onnx"
    for name in "m.onnx", "weights.bin":
        stored, blob = tmp_path / "hub/blobs" / name[:2] / name, repository / "blobs" / name
        for folder in stored.parent, blob.parent, snapshot:
            folder.mkdir(parents=True, exist_ok=True)
        blob.symlink_to(shutil.copy(tmp_path / name, stored))
        (snapshot / name).symlink_to(blob)
    path = snapshot / "m.onnx"
    assert answers(ort.Session(path, **options)) == {3}
    assert answers(ort.Session(path.read_bytes(), data_dir=snapshot, **options)) == {3}

    blob.unlink()
    blob.symlink_to(tmp_path / "weights.bin")
    with pytest.raises(ort.ModelError, match="outside the model's folder"):
        ort.Session(path, **options)


def test_weights_that_are_unused_overridable_or_packed(tmp_path):
    import ml_dtypes

    model = models.proto(
        """(float[4096] w, float[4096] idle) => (float[4096] y)
        { v = DequantizeLinear(q, scale)  y = Add(v, w) }""",
        q=np.arange(4096).astype(ml_dtypes.uint4),
        scale=np.float32(2),
        **dict.fromkeys(["w", "idle", "unused"], np.ones(4096, "f")),
    )
    session = ort.Session(models.save_with_external_data(model, tmp_path / "m.onnx"))
    assert session.run({})["y"][-2:].tolist() == [29, 31]
    assert session.run({"w": np.zeros(4096, "f")})["y"][-2:].tolist() == [28, 30]
