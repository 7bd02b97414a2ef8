"""Sessions in a forked child and its parent."""

import asyncio
import os
import signal

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import FOREVER, WARM, assert_same, in_subprocess, linux_only


@linux_only
@pytest.mark.parametrize(
    "options",
    [{}, {"threads": 2}, {"execution_mode": "parallel", "inter_threads": 2}],
    ids=["shared pool", "own pool", "parallel"],
)
@in_subprocess(timeout=300)
def test_fork(options):
    ort.configure(threads=2)
    model = models.perceptron(256, 256, 256).SerializeToString()
    session, branches = ort.Session(model, **options), ort.Session(models.relus(8), **options)
    looping = ort.Session(models.counting_loop())
    x = np.ones((64, 256), "f")
    expected = session(x)[0]

    def use(session, scale):
        for _ in range(WARM):
            assert_same(session(x)[0], expected)
            assert (branches(*np.full((8, 1, 16), scale, "f"))[7] == scale).all()
        assert_same(asyncio.run(session.run_async([x]))[0], expected)
        with pytest.raises(ort.RunTimeout):
            looping.run([FOREVER], timeout=0.02)

    use(session, 1)
    if child := os.fork():
        use(session, 2)
        assert os.waitpid(child, 0)[1] == 0
    else:
        signal.alarm(240)  # The test's timeout would kill only the parent.
        use(session, 3)
        use(ort.Session(model, **options), 4)
        session.close()
