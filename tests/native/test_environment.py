"""The settings and the thread pool that all sessions share."""

import os
import shutil
import sys

import pytest

import ort_cffi as ort

import models
from support import TESTS, in_subprocess, linux_only, run_process, unavailable


@in_subprocess
def test_configure_conflicts():
    ort.configure(name="mine", threads=1)
    ort.configure(name="mine")
    ort.devices()
    ort.configure(threads=1, log_level="warning", telemetry=False)
    for conflict in {"name": "other"}, {"threads": 2}, {"telemetry": True}, {"library": "x"}:
        with pytest.raises(ort.LibraryError, match="already"):
            ort.configure(**conflict)
    with pytest.raises(ort.InputError, match="'warning'"):
        ort.configure(log_level="warn")


@linux_only
@pytest.mark.parametrize("opt_in", [False, True])
def test_telemetry_leaves_no_trace_unless_asked_for(tmp_path, opt_in):
    # With no network at all, so that the opt-in cannot upload anything.
    cut_off = ["unshare", "--net", "--map-root-user"]
    if not shutil.which("unshare") or run_process([*cut_off, "true"], check=False).returncode:
        unavailable("needs a network namespace")
    if opt_in and ort.runtime_version().startswith("1.24"):
        pytest.skip("this runtime has no telemetry on Linux")
    env = dict.fromkeys(["ORT_DISABLE_TELEMETRY", "CI", "GITHUB_ACTIONS", "XDG_CACHE_HOME"])
    done = run_process(
        [*cut_off, sys.executable, TESTS / "scenarios/telemetry.py", str(opt_in)],
        env=env | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)},
    )
    assert done.stdout == "None\n"
    assert bool(list(tmp_path.iterdir())) == opt_in


@linux_only
@in_subprocess
def test_sessions_share_one_pool_unless_given_threads():
    def threads():
        return set(os.listdir("/proc/self/task"))

    ort.configure(threads=3)
    sessions = [ort.Session(models.relus(1))]
    before = threads()
    sessions += [ort.Session(models.relus(1)) for _ in range(3)]
    assert not threads() - before
    sessions.append(ort.Session(models.relus(1), threads=4))
    assert len(threads() - before) == 3
