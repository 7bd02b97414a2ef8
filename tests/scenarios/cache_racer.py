"""Loads a model through the cache once a line comes in. With "die", it is killed as it publishes."""

import os
import signal
import sys

import ort_cffi as ort

model, folder, *fate = sys.argv[1:]
if fate == ["die"]:
    os.rename = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
ort.devices()
print(flush=True)
input()
print(ort.Session(model, cache_dir=folder)([0])[0][-1])
