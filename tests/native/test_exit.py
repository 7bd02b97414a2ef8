"""The end of a process that still has work under way."""

import re

import pytest

from support import ROOT, run_scenario


@pytest.mark.parametrize("work", ["endless", "brief", "logging", "loading", "python"])
def test_exit_with_work_in_flight(work):
    lines = run_scenario("exit_during_work", work).stderr.splitlines()
    verbose_log = ("ONNX Runtime debug", "ONNX Runtime info")
    assert [line for line in lines if not line.startswith(verbose_log)] == []


def test_the_users_atexit_handlers_still_have_their_threads():
    done = run_scenario("flush_at_exit")
    assert (done.stdout, done.stderr) == ("100190\n", "")


def test_every_hook_is_in_one_module():
    hooked = [
        path.name
        for path in (ROOT / "ort_cffi").rglob("*.py")
        if re.search(r"atexit\.register|register_at_fork", path.read_text(encoding="utf-8"))
    ]
    assert hooked == ["lifecycle.py"]
