"""The load cache must never give a wrong answer."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest

import ort_cffi as ort

import models
from support import TESTS, assert_same, f32, linux_only, run_process, run_scenario

GRAPH = "(float[N] x) => (float[N] y) { v = Neg(w)  y = Add(x, v) }"


def weighted(value):
    return models.proto(GRAPH, w=np.full(1000, value, "f"))


def answer(model, folder, **options):
    return -ort.Session(model, cache_dir=folder, **options)(np.zeros(1000, "f"))[0][-1]


def entries(folder):
    return sorted(Path(folder).glob("*/*"))


@pytest.fixture
def model(tmp_path):
    (tmp_path / "m.onnx").write_bytes(weighted(1).SerializeToString())
    return tmp_path / "m.onnx"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.mark.parametrize("form", [Path, Path.read_bytes, ort.Graph])
def test_a_hit_loads_the_entry_and_nothing_else(model, folder, caplog, form):
    onnx.save(models.proto(GRAPH, w=np.ones(1000, "f"), unused=f32(0)), model)
    source = form(model)
    answer(source, folder)
    before = entries(folder)
    caplog.clear()
    assert answer(source, folder) == 1
    assert entries(folder) == before and not caplog.records
    ort.Session(source)
    assert "unused" in caplog.text  # Whenever the model itself is loaded, the runtime warns.


def test_another_release_makes_its_own_entry(model, folder, monkeypatch):
    answer(model, folder)
    before = entries(folder)
    monkeypatch.setattr(ort, "__version__", "99.0")
    assert answer(model, folder) == 1
    assert entries(folder) != before


def test_second_load_keeps_the_entry(model, folder, caplog):
    assert answer(model, folder) == 1
    [entry] = entries(folder)
    assert answer(model, folder, name="another") == 1
    assert entries(folder) == [entry] and (entry / "weights.bin").stat().st_size >= 4000
    assert b"Neg" not in (entry / "model.onnx").read_bytes()
    assert not caplog.records


@pytest.mark.parametrize(
    "form", ["path", "bytes", "external", "bytes and external", "in memory", "config"]
)
def test_changes_are_noticed_and_old_entries_go(tmp_path, folder, caplog, form):
    path, data = tmp_path / "m.onnx", tmp_path / "weights.bin"
    models.save_with_external_data(weighted(0), path)
    sessions = []
    for value in range(8):
        if form in ("path", "bytes"):
            path.write_bytes(weighted(value).SerializeToString())
        else:
            data.write_bytes(np.full(1000, value, "f").tobytes())
        for touched in [path] * (form == "path") + [data]:
            os.utime(touched, (0, 0))  # Same size, same inode, same time.
        options = {
            "bytes and external": {"data_dir": tmp_path},
            "config": {
                "config": {"session.model_external_initializers_file_folder_path": tmp_path}
            },
            "in memory": {"external_data": {"weights.bin": data.read_bytes()}},
        }.get(form, {})
        source = path if form in ("path", "external") else path.read_bytes()
        assert answer(source, folder, **options) == value
        before = entries(folder)
        sessions.append(ort.Session(source, cache_dir=folder, **options))
        assert entries(folder) == before and not caplog.records
    assert [-session([0])[0][-1] for session in sessions] == list(range(8))
    if sys.platform == "win32":  # It keeps a file that is mapped, so the next load deletes those.
        sessions.clear()
        assert answer(source, folder, **options) == 7
    assert len(entries(folder)) <= (1 if isinstance(source, Path) else 3)


def test_entry_has_its_own_copy_of_external_weights(tmp_path, folder):
    model = models.proto("(float[N] x) => (float[N] y) { y = Sub(x, w) }", w=np.ones(9999, "f"))
    session = ort.Session(
        models.save_with_external_data(model, tmp_path / "m.onnx"), cache_dir=folder
    )
    (tmp_path / "weights.bin").write_bytes(bytes(4 * 9999))
    assert (session([0])[0] == -1).all()


def test_key_covers_options_runtime_and_processor(model, folder, monkeypatch):
    assert answer(model, folder) == 1
    for value in 2, 3:
        assert answer(model, folder, initializers={"w": [value] * 1000}) == value
    assert ort.Session(model, cache_dir=folder, dims={"N": 1000}).inputs[0].shape == (1000,)
    assert ort.Session(model, cache_dir=folder).inputs[0].shape == (None,)

    def makes_an_entry(**options):
        before = set(entries(folder))
        return answer(model, folder, **options) == 1 and len(set(entries(folder)) - before) == 1

    for options in {"optimization": "none"}, {"config": {"a": 1}}, {"providers": ["azure"]}:
        assert makes_an_entry(**options)
    monkeypatch.setattr(sysconfig, "get_platform", lambda: "another")
    assert makes_an_entry()
    monkeypatch.setenv("ORT_SOME_SWITCH", "1")
    assert makes_an_entry()


@pytest.mark.parametrize("name", ["model.onnx", "weights.bin", "manifest.json"])
@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_damaged_entry_is_rebuilt(model, folder, name, damage):
    answer(model, folder)
    [entry] = entries(folder)
    data = (entry / name).read_bytes()
    if damage == "delete":
        (entry / name).unlink()
    else:
        (entry / name).write_bytes(
            data[:20] if damage == "cut" else data[:-1] + bytes([data[-1] ^ 64])
        )
    assert answer(model, folder) == 1
    assert len(entries(folder)) == 1 and entries(folder) != [entry]


def test_loads_uncached_and_says_why(model, folder, caplog):
    assert answer(model, model / "beneath a file") == 1
    cause = "WinError 3" if sys.platform == "win32" else "Not a directory"
    assert "without the cache" in caplog.text and cause in caplog.text
    operator = ort.operator(domain="test", inputs=["f"], outputs=["f"])(lambda x: x)
    assert answer(model, folder, operators=[operator]) == 1
    assert "custom operators" in caplog.text and not entries(folder)
    with pytest.raises(ort.ModelError, match="cut short"):
        answer(model.read_bytes()[:99], folder)


def test_entry_of_a_deleted_model_goes(model, folder):
    answer(model, folder)
    answer(model.rename(model.with_name("renamed.onnx")), folder)
    assert len(entries(folder)) == 1


@linux_only
def test_racing_and_killed_processes(model, folder):
    killed = run_scenario("cache_racer", model, folder, "die", input="\n", check=False)
    assert killed.returncode == -9 and len(entries(folder)) == 1
    command = [sys.executable, TESTS / "scenarios/cache_racer.py", model, folder]
    racers = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for _ in range(6)
    ]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    assert [racer.communicate(timeout=60)[0] for racer in racers] == ["-1.0\n"] * 6
    assert answer(model, folder) == 1
    assert [entry.suffix for entry in entries(folder)] == [""]


def test_the_slower_of_two_racers_leaves_no_second_entry(model, folder, monkeypatch):
    rename = os.rename

    def overtaken(draft, entry):
        monkeypatch.undo()
        aside = folder.with_name("aside")  # Out of sight, as a draft is while being renamed.
        rename(draft, aside)
        answer(model, folder)
        rename(aside, entry)

    monkeypatch.setattr(os, "rename", overtaken)
    assert answer(model, folder) == 1
    assert len(entries(folder)) == 1


def test_real_models_give_the_same_answers(minilm, silero, folder, caplog):
    ids = np.arange(12).reshape(2, 6)
    squeezenet = Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx"
    for model, inputs in (
        (minilm, [ids, ids * 0 + 1, ids * 0]),
        (silero, [np.ones((1, 576), "f"), np.zeros((2, 1, 128), "f"), 16000]),
        (squeezenet, [np.ones((1, 3, 224, 224), "f")]),
        (models.zip_map(), [[[1, 2, 3]]]),
    ):
        plain = ort.Session(model)
        for _ in range(2):
            cached = ort.Session(model, cache_dir=folder)
            assert (cached.inputs, cached.outputs, cached.metadata) == (
                plain.inputs,
                plain.outputs,
                plain.metadata,
            )
            assert_same(list(cached(*inputs)), list(plain(*inputs)))
    # The runtime saves SqueezeNet's folded constants as inputs, so it cannot be cached.
    uncached = {record.args[0] for record in caplog.records if "cache" in record.msg}
    assert repr(str(squeezenet)) in uncached and repr(str(minilm)) not in uncached


@linux_only
def test_weights_changed_through_a_memory_map(tmp_path):
    model = models.proto("(float[1] x) => (float[2] y) { n = Neg(w)  y = Mul(x, n) }", w=f32(1, 1))
    path = models.save_with_external_data(model, tmp_path / "m.onnx")
    if run_process(["stat", "-fc%T", tmp_path]).stdout.strip() == "tmpfs":
        pytest.skip("tmpfs does not record such writes")
    weights = np.memmap(tmp_path / "weights.bin", "f", "r+")
    for value in 2, 3:
        weights[:] = value
        assert ort.Session(path, cache_dir=tmp_path / "cache")([1])[0][0] == -value


def test_bytes_whose_graph_names_differ_do_not_pile_up(tmp_path):
    model = models.perceptron(4, 4)
    for number in range(6):
        model.graph.name = str(number)
        ort.Session(model.SerializeToString(), cache_dir=tmp_path)
    assert len(list(tmp_path.glob("*/*"))) == 3
