"""Opening the runtime."""

import os
import re

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi.native import runtime

from scenarios.first_call import FIRST_CALLS
from support import run_scenario, unavailable


def test_import_opens_nothing_and_use_never_imports_the_official_package():
    run_scenario("bare_import")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/no/such.so", "Cannot open"),
        (__file__, "Cannot open"),
        (np._core._multiarray_umath.__file__, "not ONNX Runtime"),
    ],
)
def test_bad_library_names_the_fix_and_can_be_replaced(path, cause):
    done = run_scenario("replace_library", runtime().library, env={"ORT_CFFI_LIBRARY": path})
    error, version = done.stdout.splitlines()
    assert cause in error and "pip install" in error
    assert version == ort.runtime_version()


@pytest.mark.parametrize("call", FIRST_CALLS)
def test_any_call_may_be_the_first(call):
    run_scenario("first_call", call)


def test_old_library_is_refused():
    path = os.environ.get("ORT_CFFI_TEST_OLD_LIBRARY") or unavailable("needs a runtime before 1.24")
    done = run_scenario("open_library", path, check=False)
    assert re.search(r"LibraryError: .* 1\.23\.\d+, which is too old", done.stderr)
    assert "requested API version" not in done.stderr
