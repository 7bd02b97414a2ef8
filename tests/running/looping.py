"""A session whose runs take as long as the test likes, for tests that stop them."""

import contextlib
import os
import signal
import threading

import numpy as np

import ort_cffi as ort
from ort_cffi.native import cancellable

import models
from support import FOREVER, WARM, wait_until

ENDLESS = {"steps": np.array(FOREVER)}


def looping_session(**options):
    return ort.Session(models.counting_loop(), **options)


def assert_still_works(session):
    assert all(session(np.array(5))[0] == 5 for _ in range(WARM))


def wait_for_runs(count=1):
    """Wait until other threads have this many calls into the runtime under way."""
    wait_until(lambda: len(cancellable.under_way()) >= count)


def ctrl_c_during_the_next_run(send=lambda: os.kill(os.getpid(), signal.SIGINT)):
    def press():
        wait_for_runs()
        # A press that comes before the watcher has seen the run only takes effect at its end.
        wait_until(lambda: cancellable.watch._is_armed)
        send()

    threading.Thread(target=press, daemon=True).start()


@contextlib.contextmanager
def ctrl_c_soon():
    """For a run that ends by itself, and that a busy machine might finish unseen."""
    timer = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    yield
    timer.join()
