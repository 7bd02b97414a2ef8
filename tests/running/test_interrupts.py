"""Ctrl-C and other signals during a run. Each could hang."""

import asyncio
import contextlib
import ctypes
import faulthandler
import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi.native import cancellable

import models
from looping import (
    ENDLESS,
    assert_still_works,
    ctrl_c_during_the_next_run,
    ctrl_c_soon,
    looping_session,
)
from support import FOREVER, in_subprocess, linux_only, wait_until


@linux_only
@pytest.mark.parametrize("call", ["run", "binding", "timeout"])
@in_subprocess(quiet=True)
def test_ctrl_c(call):
    session = looping_session()
    binding = session.bind({"steps": FOREVER})
    calls = {
        "run": lambda: session.run(ENDLESS),
        "binding": binding.run,
        "timeout": lambda: session.run(ENDLESS, timeout=500),
    }
    for pause in 0, 0, 1.3:  # Long enough for the watcher to fall asleep.
        time.sleep(pause)
        ctrl_c_during_the_next_run()
        with pytest.raises(KeyboardInterrupt):
            calls[call]()
        assert_still_works(session)
    binding.inputs["steps"][...] = 2
    binding.run()
    assert binding.outputs["total"] == 2
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert signal.set_wakeup_fd(-1) == -1


@linux_only
@in_subprocess(quiet=True)
def test_ctrl_c_that_reaches_one_of_the_runtimes_threads():
    looping_session(threads=1)  # This starts our own helper thread.
    before = set(os.listdir("/proc/self/task"))
    session = looping_session(threads=2)
    [worker] = set(os.listdir("/proc/self/task")) - before
    ctrl_c_during_the_next_run(
        lambda: ctypes.CDLL(None).tgkill(os.getpid(), int(worker), signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        session.run(ENDLESS)
    assert_still_works(session)


@linux_only
@in_subprocess(quiet=True)
def test_a_run_is_left_alone_under_the_users_handler():
    session, calls = looping_session(), []

    def first_press(*_):
        calls.append(1)
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    signal.signal(signal.SIGINT, first_press)
    for _ in range(2):
        with ctrl_c_soon(), pytest.raises(ort.RunTimeout):
            session.run(ENDLESS, timeout=0.6)
    assert calls == [1] and is_ignored_by_the_system(signal.SIGINT)

    async def main():
        heard = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, heard.set)
        with ctrl_c_soon(), pytest.raises(ort.RunTimeout):
            session.run(ENDLESS, timeout=0.6)
        await heard.wait()

    asyncio.run(main())


@linux_only
@in_subprocess(quiet=True)
def test_an_event_loop_hears_of_the_signals_that_came_during_a_run():
    async def main():
        heard = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.set)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        options = ort.RunOptions()
        ctrl_c_during_the_next_run(lambda: (os.kill(os.getpid(), signal.SIGUSR1), options.cancel()))
        with pytest.raises(ort.RunCancelled):
            looping_session().run(ENDLESS, options=options)
        for _ in range(2):
            await asyncio.wait_for(heard.wait(), 60)
            heard.clear()
            os.kill(os.getpid(), signal.SIGUSR1)
        await heard.wait()

    asyncio.run(main())


@linux_only
@in_subprocess(quiet=True)
def test_ctrl_c_where_reading_and_writing_are_patched_to_wait():
    loop_reads, loop_writes = os.pipe()
    os.set_blocking(loop_writes, False)
    signal.set_wakeup_fd(loop_writes)
    read = os.read
    os.read = os.write = lambda *_: time.sleep(3600)  # eventlet's versions wait in its hub.
    session = looping_session()
    ctrl_c_during_the_next_run()
    with pytest.raises(KeyboardInterrupt):
        session.run(ENDLESS)
    assert read(loop_reads, 8) == bytes([signal.SIGINT])


@linux_only
@in_subprocess(quiet=True)
def test_a_second_ctrl_c_during_the_tidying_up_does_not_stop_later_runs():
    def press_again(frame, event, _):
        if (event, frame.f_code.co_name) == ("call", "_disarm"):
            raise KeyboardInterrupt

    session, options = looping_session(), ort.RunOptions()
    ctrl_c_during_the_next_run()
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(press_again)
        session.run(ENDLESS, options=options)
    sys.setprofile(None)
    wait_until(lambda: cancellable.watch.is_asleep)
    assert session.run([5], options=options)[0] == 5
    assert_still_works(session)
    assert signal.set_wakeup_fd(-1) == -1


def is_ignored_by_the_system(number):
    [mask] = re.findall(r"SigIgn:\s*(\w+)", Path("/proc/self/status").read_text())
    return bool(int(mask, 16) >> (number - 1) & 1)


@linux_only
@in_subprocess(quiet=True)
def test_a_handler_that_is_set_during_a_run_stays():
    @ort.operator(domain="test", name="Op", inputs=["f"], outputs=["f"])
    def ignore_ctrl_c(x):
        wait_until(lambda: cancellable.watch._is_armed)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        return x

    model = models.build("(float[1] x) => (float[1] y) { y = test.Op(x) }")
    ort.Session(model, operators=[ignore_ctrl_c])([1])
    assert is_ignored_by_the_system(signal.SIGINT)


@linux_only
@in_subprocess
def test_the_users_own_faulthandler_registration_stays(tmp_path):
    with open(tmp_path / "tracebacks", "w") as file:
        faulthandler.register(signal.SIGINT, file)
        with pytest.raises(ort.RunTimeout):
            looping_session().run(ENDLESS, timeout=0.5)
        signal.raise_signal(signal.SIGINT)
        assert faulthandler.unregister(signal.SIGINT)
    assert "faulthandler_registration_stays" in (tmp_path / "tracebacks").read_text()


@linux_only
@in_subprocess
def test_an_exception_at_any_moment_leaves_things_working():
    sys.unraisablehook = lambda _: None  # Finalisers are interrupted too.
    session = ort.Session(
        models.build("(float[N] x, float[N] s) => (float[N] y) { y = Max(x, s) }")
    )
    small, large = np.ones(2, "f"), np.ones(30_000, "f")
    binding, stream = (
        session.bind({"x": small, "s": small}),
        session.stream({"y": "s"}, {"s": small}),
    )

    def use(x):
        binding.bind_input("x", small)
        binding.run()
        with contextlib.suppress(ort.RunTimeout):
            session.run([x, x], timeout=0.005)
        assert (session(x, x)[0] == 1).all() and (stream(small)[0] == binding.outputs["y"]).all()

    use(small)

    def interrupt(*_):
        if armed:
            armed.clear()
            raise KeyboardInterrupt

    armed, interruptions = [], 0
    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
    while interruptions < 5000:
        try:
            armed.append(1)
            use(large if interruptions % 3 else small)
            armed.clear()
        except KeyboardInterrupt:
            interruptions += 1
    signal.setitimer(signal.ITIMER_REAL, 0)
    use(small)
    with pytest.raises(ort.RunTimeout):
        looping_session().run(ENDLESS, timeout=0.005)
