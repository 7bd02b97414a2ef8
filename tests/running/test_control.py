"""Timeouts, cancellation, and closing a session during a run. Each could hang."""

import contextlib
import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ort_cffi as ort

from looping import ENDLESS, assert_still_works, looping_session, wait_for_runs
from support import in_subprocess


@in_subprocess(quiet=True)
def test_timeout():
    session = looping_session()
    binding = session.bind(ENDLESS)
    for timeout in 0, 0.05, 0.05:
        for run in session.run, session.run_values, lambda _, **given: binding.run(**given):
            with pytest.raises(ort.RunTimeout, match="stopped after"):
                run(ENDLESS, timeout=timeout)
            assert_still_works(session)
    # Neither a spent deadline nor a distant one disturbs later runs.
    session.run({"steps": 1}, timeout=float("inf"))
    with contextlib.suppress(ort.RunTimeout):  # On a busy machine, even one step may be late.
        session.run({"steps": 1}, timeout=0.05)
    assert session.run({"steps": 300_000})[0] == 300_000


@pytest.mark.parametrize(
    "settings",
    [{}, {"tag": "mine", "config": {"a": 1}, "log_level": "fatal"}],
    ids=["plain", "set"],
)
@in_subprocess(quiet=True)
def test_cancel(settings):
    session = looping_session()
    assert_still_works(session)
    options = ort.RunOptions(**settings)
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(session.run, ENDLESS, options=options) for _ in range(3)]
        with pytest.raises(ort.RunTimeout):
            session.run(ENDLESS, options=options, timeout=0.2)
        copy.copy(options).cancel()
        with pytest.raises(ort.RunTimeout):
            session.run(ENDLESS, options=options, timeout=0.05)
        assert not any(run.done() for run in runs)
        options.cancel()
    assert all(type(run.exception()) is ort.RunCancelled for run in runs)
    with pytest.raises(ort.RunCancelled):
        session.run([1], options=options)
    assert_still_works(session)
    options.reset()
    assert session.run([2], options=options)[0] == 2


@in_subprocess(quiet=True)
def test_close_during_another_threads_run():
    session = looping_session()
    results = []
    thread = threading.Thread(target=lambda: results.append(session([500_000])[0]))
    thread.start()
    wait_for_runs()
    session.close()
    thread.join()
    assert results == [500_000]
