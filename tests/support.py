import ctypes
import functools
import importlib.util
import inspect
import logging.handlers
import os
import pickle
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import pytest

import ort_cffi as ort

from subprocess_main import SKIPPED

TESTS = Path(__file__).parent
ROOT = TESTS.parent
# More runs than it takes for shapes that repeat to get their fast path.
WARM = 30
FOREVER = 10**12
# An `env` for tests that measure memory, because poison touches pages that nothing uses.
UNPOISONED = {"MALLOC_PERTURB_": None, "GLIBC_TUNABLES": None}

HAS_NUMPY_2 = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def unavailable(reason):
    """Skip, except in CI, where everything that it installs is required."""
    if os.environ.get("ORT_CFFI_TESTS_REQUIRED"):
        pytest.fail(reason)
    pytest.skip(reason)


def need(*packages):
    for package in packages:
        if importlib.util.find_spec(package) is None:
            unavailable(f"needs {package}, from one of the extras")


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
