"""A process that is confined to one core from its start keeps every thread there."""

import os

ALLOWED = {min(os.sched_getaffinity(0))}
os.sched_setaffinity(0, ALLOWED)


def threads():
    return [int(task) for task in os.listdir("/proc/self/task")]


def main():
    # Importing numpy starts threads, so it has to wait until the mask is set.
    import ort_cffi as ort

    import models

    before = len(threads())
    ort.devices()
    assert len(threads()) == before
    with ort.Session(models.relus(1)), ort.Session(models.relus(1), threads=3):
        assert all(os.sched_getaffinity(thread) == ALLOWED for thread in threads())


main()
