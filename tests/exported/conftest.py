"""Real exports of real models, which tools/exports.py writes. Each fixture gives the folder."""

import os

import pytest

import pretrained
from support import unavailable


def exported(find):
    """Skip without the export, except in the step of CI that makes them."""
    try:
        return find()
    except FileNotFoundError as error:
        give_up = pytest.fail if os.environ.get("ORT_CFFI_EXPORTS_REQUIRED") else pytest.skip
        give_up(str(error))


@pytest.fixture(scope="session", params=["smollm2_int4", "smollm2_float32", "smollm2_optimum"])
def smollm2(request):
    """Each of the three exports in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def smollm2_int4():
    return exported(pretrained.smollm2_int4_folder)


@pytest.fixture(scope="session")
def smollm2_float32():
    return exported(pretrained.smollm2_float32_folder)


@pytest.fixture(scope="session")
def smollm2_optimum():
    return exported(pretrained.smollm2_optimum_folder)


@pytest.fixture(scope="session")
def distilgpt2():
    return exported(pretrained.distilgpt2_folder)


@pytest.fixture(scope="session")
def whisper_tiny():
    return exported(pretrained.whisper_tiny_folder)


@pytest.fixture(scope="session")
def t5_small():
    return exported(pretrained.t5_small_folder)


@pytest.fixture(scope="session")
def reranker():
    return exported(pretrained.reranker_folder)


@pytest.fixture(scope="session")
def resnet50():
    return exported(pretrained.resnet50_folder)


@pytest.fixture(scope="session")
def detr():
    return exported(pretrained.detr_folder)


@pytest.fixture(scope="session")
def minilm_int8():
    """A file, since its publisher has already exported it."""
    try:
        return pretrained.minilm_int8()
    except OSError as error:
        unavailable(f"cannot download the int8 MiniLM: {type(error).__name__}")
