"""Ends while one batcher is in an endless run, and another has a half-read map."""

import itertools
import threading

import ort_cffi as ort

import models
from support import FOREVER, wait_until

endless = ort.Batcher(ort.Session(models.counting_loop(), threads=1))
for _ in range(ort.usable_cores() + 3):
    threading.Thread(target=endless.run, args=([FOREVER],), daemon=True).start()
wait_until(lambda: endless.stats.pending == 3)

mapping = ort.Batcher(ort.Session(models.counting_loop(), threads=1))
results = mapping.map(itertools.repeat([5000]))
assert list(itertools.islice(results, 10)) == [(5000,)] * 10
print("leaving")
