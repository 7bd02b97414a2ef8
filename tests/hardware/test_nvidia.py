"""Finding the libraries that a provider needs."""

import os
import re
import subprocess

import pytest

import ort_cffi as ort
from ort_cffi.hardware.nvidia import missing_library_hint, preload_nvidia

from support import linux_only


@pytest.mark.parametrize(
    ("detail", "advice"),
    [
        ("libnvinfer.so.10: cannot open shared object file", r"tensorrt-cu\d+-libs==10\."),
        ('depends on "nvonnxparser_10.dll" which is missing', r"tensorrt-cu\d+-libs==10\."),
        ("libcudart.so.13: cannot open shared object file", "cuda-toolkit.*nvidia-cudnn"),
        ("libnvidia-ml.so.1: cannot open shared object file", "NVIDIA's driver"),
        ("libother.so: cannot open shared object file", "loader's path"),
    ],
)
def test_the_advice_fits_the_library(detail, advice):
    assert re.search(advice, missing_library_hint(detail))


@linux_only
def test_missing_libraries_are_named_and_wheels_are_found(tmp_path):
    def compile_library(name, code, *flags):
        command = [
            "cc",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            f"-Wl,-soname,{name}",
            "-o",
            tmp_path / name,
            *flags,
        ]
        subprocess.run(command, input=code, text=True, check=True)

    compile_library("libcudnn.so.99", "int a;")
    compile_library(
        "libcublas.so.99", "extern int a; int *b = &a;", f"-L{tmp_path}", "-l:libcudnn.so.99"
    )
    with pytest.raises(ort.ProviderError, match=r"needs the library libcudnn\.so\.99.*pip install"):
        ort.register_provider("broken", tmp_path / "libcublas.so.99")
    with pytest.raises(ort.ProviderError, match="no file"):
        ort.register_provider("absent", tmp_path / "absent.so")
    assert [os.path.basename(path) for path in preload_nvidia([tmp_path])] == [
        "libcudnn.so.99",
        "libcublas.so.99",
    ]
