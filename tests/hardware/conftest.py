"""Fixtures that give a test's subprocess another build of the runtime. See .ci/steps."""

import os
from pathlib import Path

import pytest

import nvidia_stand_ins


def named_library(variable, package):
    if variable not in os.environ:
        pytest.skip(f"needs {variable} to name the runtime's library in {package}")
    return Path(os.environ[variable])


@pytest.fixture
def openvino(monkeypatch):
    library = named_library("ORT_CFFI_TEST_OPENVINO_LIBRARY", "onnxruntime-openvino")
    monkeypatch.setenv("ORT_CFFI_LIBRARY", str(library))


@pytest.fixture(scope="session")
def cuda_library():
    return named_library("ORT_CFFI_TEST_CUDA_LIBRARY", "onnxruntime-gpu")


@pytest.fixture(scope="session")
def stand_ins(cuda_library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvidia")
    nvidia_stand_ins.build(cuda_library.parent, folder)
    return folder


@pytest.fixture
def cuda(cuda_library, stand_ins, monkeypatch):
    """The real CUDA provider, with two stand-in GPUs that sysfs does not show."""
    monkeypatch.setenv("ORT_CFFI_LIBRARY", str(cuda_library))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_ins), prepend=os.pathsep)


@pytest.fixture(params=["unlisted", "listed"])
def card(request, cuda, tmp_path_factory, monkeypatch):
    """Whether sysfs shows the first GPU, and so whether the runtime lists it."""
    if request.param == "listed":
        shim = nvidia_stand_ins.build_sysfs(tmp_path_factory.mktemp("sysfs"))
        monkeypatch.setenv("LD_PRELOAD", str(shim))
    return request.param
