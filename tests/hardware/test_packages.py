"""What the error for an absent provider tells the user to install."""

import sys
import sysconfig

import pytest

import ort_cffi as ort

import models
from support import in_subprocess, need


def refusal(provider):
    with pytest.raises(ort.ProviderError) as caught:
        ort.Session(models.relus(1), providers=[provider])
    return str(caught.value)


@pytest.mark.parametrize(
    ("platform", "provider", "advice"),
    [
        ("linux-x86_64", "cann", "--python-version 3.13 --only-binary :all: --no-deps --target"),
        ("linux-x86_64", "qnn", "register_provider('qnn', onnxruntime_qnn.get_library_path())"),
        ("linux-x86_64", "NvTensorRTRTX", "`pip install --upgrade onnxruntime-ep-nv-tensorrt-rtx`"),
        ("win-amd64", "openvino", "`pip install --upgrade onnxruntime-ep-openvino`"),
        ("win-amd64", "directml", "onnxruntime-directml`"),
        ("linux-x86_64", "directml", "No wheel has it"),
        ("macosx-14.0-arm64", "migraphx", "No wheel has it"),
        ("linux-x86_64", "rocm", "No wheel has it"),
    ],
)
def test_only_a_wheel_that_exists_is_recommended(monkeypatch, platform, provider, advice):
    monkeypatch.setattr(sysconfig, "get_platform", lambda: platform)
    assert advice in refusal(provider)


def test_the_flags_for_another_python_come_only_when_needed(monkeypatch):
    monkeypatch.setattr(sysconfig, "get_platform", lambda: "linux-x86_64")
    assert ("--python-version 3.14" in refusal("migraphx")) == (sys.version_info >= (3, 15))


@pytest.mark.parametrize("name", ["webgpu", "mine"])
@in_subprocess(env={"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": None})
def test_a_plugin_without_a_device_is_not_recommended_again(name):
    need("onnxruntime_ep_webgpu")
    import onnxruntime_ep_webgpu

    assert "pip install" in refusal("webgpu")
    ort.register_provider(name, onnxruntime_ep_webgpu.get_library_path())
    if "WebGpuExecutionProvider" in ort.available_providers():
        pytest.skip("needs a machine with no GPU")
    for provider in name, "WebGpuExecutionProvider":
        assert "no device" in refusal(provider) and "install" not in refusal(provider)
