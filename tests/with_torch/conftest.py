"""These tests need the `torch` extra, which has an environment and a step of CI to itself."""

import os
from importlib.util import find_spec

import pytest

import pretrained


def give_up(reason):
    (pytest.fail if os.environ.get("ORT_CFFI_TORCH_REQUIRED") else pytest.skip)(reason)


@pytest.fixture(scope="session", autouse=True)
def torch_extra():
    for package in "torch", "onnxscript", "optimum", "sentence_transformers":
        if not find_spec(package):
            give_up(f"needs {package}, from the `torch` extra")


@pytest.fixture(scope="session")
def distilgpt2():
    try:
        return pretrained.distilgpt2_folder()
    except FileNotFoundError as error:
        give_up(str(error))
