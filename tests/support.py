import contextlib
import ctypes
import functools
import inspect
import logging.handlers
import os
import pickle
import subprocess
import sys
import sysconfig
import time
import traceback
from importlib.machinery import PathFinder
from pathlib import Path

import numpy as np
import pytest

import ort_cffi as ort

TESTS = Path(__file__).parent
ROOT = TESTS.parent
# More runs than it takes for shapes that repeat to get their fast path.
WARM = 30
FOREVER = 10**12
# How a subprocess reports that its test has skipped.
SKIPPED = "The test skipped itself: "
# An `env` for tests that measure memory, because poison touches pages that nothing uses.
UNPOISONED = {"MALLOC_PERTURB_": None, "GLIBC_TUNABLES": None}

# The official package, and those that run on it. The extras leave them out from Python 3.15.
BEFORE_3_15 = {"onnxruntime", "onnxruntime_genai", "fastembed", "magika", "rapidocr"}
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def unavailable(reason):
    """Skip, except in CI, where everything that it installs is required."""
    if os.environ.get("ORT_CFFI_TESTS_REQUIRED"):
        pytest.fail(reason)
    pytest.skip(reason)


def need(*packages):
    for package in packages:
        if PathFinder.find_spec(package) is None:  # `sys.modules` may hold a stand-in for it.
            if package in BEFORE_3_15 and sys.version_info >= (3, 15):
                pytest.skip(f"needs {package}; the official package has no wheel for this Python")
            unavailable(f"needs {package}, from one of the extras")


@contextlib.contextmanager
def needing_the_official_package():
    """A test or a tool that imports it is saying `need`.

    If ort_cffi does, that is a fault, except that `compat` passes on the import of a subpackage.
    """
    try:
        yield
    except ModuleNotFoundError as error:  # `PackageNotFoundError` is one too.
        package, _, subpackage = (error.name or "").partition(".")
        files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
        is_ours = any(file.is_relative_to(Path(ort.__file__).parent) for file in files)
        if package in BEFORE_3_15 and (subpackage or not is_ours):
            need(package)
        raise


def run_process(command, *, env=None, timeout=180, check=True, **options):
    """Freed memory is poisoned, so that using it shows. A None in `env` unsets a variable."""
    poison = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    # An inherited path may be what chooses the copy of ort_cffi that is under test.
    folders = [os.environ.get("PYTHONPATH"), str(ROOT / "tests"), str(ROOT / "tools")]
    path = {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    env = {
        key: value
        for key, value in {**os.environ, **poison, **path, **(env or {})}.items()
        if value is not None
    }
    done = subprocess.run(
        command, env=env, timeout=timeout, capture_output=True, text=True, **options
    )
    assert not check or done.returncode == 0, (
        f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    )
    return done


def run_printed(program, **options):
    """Run a program that the manual shows or the product prints."""
    return run_process([sys.executable, "-c", program], **options)


def in_subprocess(test=None, *, quiet=False, **options):
    """Run a test that could crash or hang in a process of its own, with a timeout.

    Its arguments are pickled. A `quiet` test must write nothing to stderr. The `options` are those
    of `run_process`.
    """
    if test is None:
        return functools.partial(in_subprocess, quiet=quiet, **options)

    @functools.wraps(test)
    def launch(**arguments):
        command = [inspect.getfile(test), test.__name__, pickle.dumps(arguments).hex()]
        done = run_process([sys.executable, TESTS / "subprocess_main.py", *command], **options)
        if reason := done.stdout.partition(SKIPPED)[2]:
            pytest.skip(reason.strip())
        assert not (quiet and done.stderr), done.stderr

    return launch


def run_scenario(name, *arguments, **options):
    """Run a program from tests/scenarios, for what depends on how a process starts or ends."""
    program = TESTS / "scenarios" / f"{name}.py"
    return run_process([sys.executable, program, *map(str, arguments)], **options)


def warnings_logged():
    """A list that fills with the warnings' records, for a subprocess, which has no `caplog`."""
    handler = logging.handlers.BufferingHandler(capacity=1000)
    handler.addFilter(lambda record: record.levelno == logging.WARNING)
    logging.getLogger("ort_cffi").addHandler(handler)
    return handler.buffer


def runtime_is_at_least(minor):
    return int(ort.runtime_version().split(".")[1]) >= minor


def f32(*values):
    return np.array(values, np.float32)


def assert_same(actual, expected):
    """Equal bit for bit, in the same types."""
    assert type(actual) is type(expected), (actual, expected)
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype == object:
            assert actual.tolist() == expected.tolist()
        else:
            assert actual.tobytes() == expected.tobytes()
    else:
        assert repr(actual) == repr(expected), (actual, expected)


def wait_until(condition, seconds=120):
    """Wait for another thread to get somewhere, however busy the machine is."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} seconds"
        time.sleep(0.001)


def resident_bytes():
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
