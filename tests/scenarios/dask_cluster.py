"""Each of Dask's workers loads a model once, and needs no file for it."""

import runpy

import distributed
import numpy as np

import ort_cffi as ort

import models
from support import ROOT


def count_loads():
    open_session = ort.Session._open
    ort.loads = 0

    def counted(*arguments):
        ort.loads += 1
        return open_session(*arguments)

    ort.Session._open = counted


class PathThatNoWorkerHas:
    def read_bytes(self):
        return models.relus(1)


if __name__ == "__main__":
    score_partitions = runpy.run_path(ROOT / "examples/dask_scoring.py")["score_partitions"]
    partitions = [np.full((5, 16), n - 10, "f") for n in range(40)]
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        client = cluster.get_client()
        client.amm.stop()
        client.run(count_loads)
        results = score_partitions(client, PathThatNoWorkerHas(), partitions)
        loads = list(client.run(lambda: ort.loads).values())
        assert loads == [1, 1], loads
    assert [result[0, 0] for result in results] == [max(n - 10, 0) for n in range(40)]
