"""Stops runs in a program whose threads gevent has made into greenlets."""

from gevent import monkey

monkey.patch_all()

import asyncio  # noqa: E402
import os  # noqa: E402
import subprocess  # noqa: E402

import ort_cffi as ort  # noqa: E402

import models  # noqa: E402

session = ort.Session(models.counting_loop())
try:
    session.run([10**12], timeout=0.05)
except ort.RunTimeout:
    print("RunTimeout")
# The shell lingers, since its SIGCHLD could send both signals to a thread that is not Python's.
with subprocess.Popen(["sh", "-c", f"sleep 1.5; kill -INT {os.getpid()}; sleep 1"]):
    try:
        session.run([10**12])
    except KeyboardInterrupt:
        print("KeyboardInterrupt")
print(asyncio.run(session.run_async([3]))[0])
