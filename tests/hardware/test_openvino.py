"""OpenVINO on the CPU, as a real provider that compiles its part of a model."""

import logging
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi import compat

import models
from support import WARM, f32, in_subprocess, warnings_logged

pytestmark = pytest.mark.usefixtures("openvino")

OPENVINO = "OpenVINOExecutionProvider"
# Some processors would compute in 16 bits by default.
EXACT = [("openvino", {"device_type": "CPU", "precision": "FP32"})]
MODEL = models.perceptron(32, 32, 32).SerializeToString()


def rows(count):
    return np.random.default_rng(count).normal(size=(count, 32)).astype(np.float32)


def assert_right(result, x):
    np.testing.assert_allclose(result, ort.Session(MODEL)(x)[0], atol=1e-4)


@in_subprocess
def test_runs_bindings_and_streams():
    session = ort.Session(MODEL, providers=EXACT)
    assert session.providers[0] == OPENVINO and len(session.placement[OPENVINO]) == 4
    counts = [1, 5, 2] + [3] * WARM
    for count, outputs in [(count, session(rows(count))) for count in counts]:
        assert_right(outputs[0], rows(count))

    fixed, open_ended = session.bind(dims={"N": 2}), session.bind({"h0": rows(2)})
    kept = []
    for step in range(4):
        for binding in fixed, open_ended:
            binding.inputs["h0"][...] = rows(2) * step
            binding.run()
        assert_right(fixed.outputs["h2"], rows(2) * step)
        kept.append(open_ended.outputs["h2"])
    for step, result in enumerate(kept):
        assert_right(result, rows(2) * step)

    stream, state = session.stream({"h2": "h0"}, {"h0": rows(2)}), rows(2)
    for _ in range(4):
        state, previous = stream.run()[0], state
        assert_right(state, previous)


@in_subprocess
def test_its_device_is_listed():
    device = next(each for each in ort.devices() if (each.provider, each.type) == (OPENVINO, "cpu"))
    session = pickle.loads(
        pickle.dumps(ort.Session(MODEL, providers=[(device, {"precision": "FP32"})]))
    )
    assert session.placement[OPENVINO]
    assert_right(session(rows(1))[0], rows(1))
    assert ort.Tensor(f32(1)).to(device).on_host


@in_subprocess
def test_bools_reach_it():
    for value in True, False, np.True_:
        setting = {"disable_dynamic_shapes": value}
        for options in (
            {"providers": [("openvino", setting)]},
            {"providers": [ort.Provider("openvino", optional=True, **setting)]},
            {
                "providers": ["openvino"],
                "provider_options": {"openvino.disable_dynamic_shapes": value},
            },
        ):
            assert ort.Session(MODEL, **options).providers[0] == OPENVINO
        session = compat.InferenceSession(MODEL, providers=[(OPENVINO, setting)])
        assert session.get_providers()[0] == OPENVINO


@in_subprocess
def test_errors_carry_their_cause():
    logged = warnings_logged()
    for setting, cause in (
        ({"nope": 1}, "Invalid provider_option key: nope"),
        ({"num_of_threads": "many"}, "should be a number"),
        ({"device_type": "NPU.7"}, "is not available"),
    ):
        with pytest.raises(
            ort.ProviderError, match=f"^Cannot use provider 'openvino': [^/]*{cause}"
        ):
            ort.Session(MODEL, providers=[("openvino", setting)])
        optional = ort.Provider("openvino", optional=True, **setting)
        assert ort.Session(MODEL, providers=[optional]).providers == ("CPUExecutionProvider",)
        assert cause in logged[-1].getMessage()
    logging.disable()
    with pytest.raises(ort.ProviderError, match="key: nope"):
        ort.Session(MODEL, providers=[("openvino", {"nope": 1})])
    with pytest.raises(ort.ProviderError, match="but got 'gpu'"):
        ort.Session(MODEL, providers=[("openvino", {"device_type": "gpu"})])


@in_subprocess
def test_compiling(tmp_path):
    compiled = [ort.compile_model(MODEL, providers=EXACT, require_compiled=True)]
    (tmp_path / "model.onnx").write_bytes(MODEL)
    for embed in True, False:
        folder = tmp_path / f"embed {embed}"
        folder.mkdir()
        ort.compile_model(tmp_path / "model.onnx", folder / "c.onnx", providers=EXACT, embed=embed)
        assert len(os.listdir(folder)) == (1 if embed else 2)
        compiled.append(folder.rename(tmp_path / f"moved {embed}") / "c.onnx")
    for model in compiled:
        session = ort.Session(model, providers=EXACT)
        assert [node.operator for node in session.placement[OPENVINO]] == ["EPContext"]
        for count in 1, 3:
            assert_right(session(rows(count))[0], rows(count))
        with pytest.raises(ort.ModelError, match="EPContext"):
            ort.Session(model)


@in_subprocess
def test_the_wheel_alone_cannot_read_what_it_compiled(tmp_path):
    library = Path(os.environ["ORT_CFFI_LIBRARY"])
    skipped = shutil.ignore_patterns("*ir_frontend*", "*pybind*", "*gpu*", "*npu*")
    shutil.copytree(library.parent, tmp_path / "capi", ignore=skipped)
    ort.configure(library=tmp_path / "capi" / library.name)
    with pytest.raises(ort.ProviderError, match="IR frontend"):
        ort.Session(ort.compile_model(MODEL, providers=EXACT), providers=EXACT)


@in_subprocess
def test_the_cache_stands_aside(tmp_path):
    logged = warnings_logged()
    for providers in EXACT, ["cpu"], EXACT:
        logged.clear()
        session = ort.Session(MODEL, providers=providers, cache_dir=tmp_path / "ours")
        assert_right(session(rows(2))[0], rows(2))
        assert bool(session.placement.get(OPENVINO)) == (providers is EXACT)
        assert any("provider compiles" in line.getMessage() for line in logged) == (
            providers is EXACT
        )

    own = [("openvino", {**EXACT[0][1], "cache_dir": tmp_path / "own"})]
    for _ in range(2):
        assert_right(ort.Session(MODEL, providers=own)(rows(2))[0], rows(2))
    assert list((tmp_path / "own").glob("*.blob"))
