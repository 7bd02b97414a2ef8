"""Exits while daemon threads repeat the named kind of work."""

import sys
import threading
import time

import ort_cffi as ort

import models
from support import FOREVER, f32

THREADS = 3


@ort.operator(domain="test", name="Op", inputs=["f"], outputs=["f"])
def slow(x):
    time.sleep(0.01)
    return x


session = ort.Session(models.counting_loop())
chatty = ort.Session(models.counting_loop(), log_level="verbose")
python = ort.Session(
    models.build("(float[1] x) => (float[1] y) { y = test.Op(x) }"), operators=[slow]
)
work = {
    "endless": lambda: session.run([FOREVER]),
    "brief": lambda: session.run([1]),
    "logging": lambda: chatty.run([50]),
    "loading": lambda: ort.Session(models.relus(200), log_level="verbose"),
    "python": lambda: python(f32(1)),
}[sys.argv[1]]
started = threading.Barrier(THREADS + 1)


def repeat():
    started.wait()
    while True:
        work()


for _ in range(THREADS):
    threading.Thread(target=repeat, daemon=True).start()
started.wait()
time.sleep(0.2)
