"""Ctrl-C and other signals during a run. Each could hang."""

import asyncio
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

import ort_cffi as ort

import models
from looping import (
    ENDLESS,
    assert_still_works,
    ctrl_c_during_the_next_run,
    ctrl_c_soon,
    looping_session,
)
from support import (
    FOREVER,
    in_subprocess,
    linux_only,
)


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
def test_ctrl_c_obeys_the_users_handler():
    session = looping_session()
    calls = []

    def handler(*_):
        calls.append(1)
        if len(calls) == 2:
            raise LookupError
        ctrl_c_during_the_next_run()

    signal.signal(signal.SIGINT, handler)
    ctrl_c_during_the_next_run()
    with pytest.raises(LookupError):
        session.run(ENDLESS)
    assert len(calls) == 2 and signal.getsignal(signal.SIGINT) is handler

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with ctrl_c_soon(), pytest.raises(ort.RunTimeout):
        session.run(ENDLESS, timeout=0.6)

    async def main():
        heard = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, heard.set)
        with ctrl_c_soon(), pytest.raises(ort.RunTimeout):
            session.run(ENDLESS, timeout=0.6)
        await heard.wait()

    asyncio.run(main())


@linux_only
@in_subprocess
def test_a_run_that_starts_again_after_a_signal_still_has_its_strings():
    chain = " ".join(f"m{i + 1} = MatMul(m{i}, m0)" for i in range(99))
    session, calls = (
        ort.Session(
            models.build(
                f"(string[N] x, float[K,K] m0) => (string[N] y, float[K,K] m99) {{ y = Identity(x) {chain} }}"
            )
        ),
        [],
    )
    signal.signal(signal.SIGINT, lambda *_: calls.append(1))
    size = 200
    while not calls:  # Until a run is long enough.
        timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
        timer.start()
        y, product = session(["a" * 99, "b"], np.eye(size := size * 3 // 2, dtype="f"))
        timer.cancel()
        assert y.tolist() == ["a" * 99, "b"] and product.sum() == size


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
