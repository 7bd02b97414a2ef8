"""A model that cannot be loaded gets an error that names the cause."""

import io
import pickle
import zipfile
from contextlib import suppress

import pytest

import ort_cffi as ort

import models
from support import f32, in_subprocess

ADD = "(float[N] x) => (float[N] y) { v = Neg(w)  y = Add(x, v) }"


loaders = pytest.mark.parametrize("load", [ort.Session, ort.inspect_model])


def checkpoint():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("archive/data.pkl", pickle.dumps({}))
    return archive.getvalue()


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


@in_subprocess
def test_every_cut_and_flip_is_an_error_or_a_model():
    model = models.zip_map()
    for size in range(len(model) - 16):
        with pytest.raises(ort.ModelError):
            ort.Session(model[:size])
    for at in range(len(model)):
        for load in ort.Session, ort.inspect_model:
            with suppress(ort.ModelError):
                load(model[:at] + bytes([model[at] ^ 0x85]) + model[at + 1 :])


@loaders
def test_not_a_file(load, tmp_path):
    (tmp_path / "m.onnx").touch()
    with pytest.raises(ort.ModelError, match=r"folder.*m\.onnx"):
        load(tmp_path)
    with pytest.raises(ort.ModelError, match="no such file"):
        load("nowhere.onnx")
    with pytest.raises(ort.ModelError, match="A model is a path"):
        load(7)
    with pytest.raises(ort.ModelError, match="null"):
        load(f"{tmp_path}/m.onnx\0")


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
