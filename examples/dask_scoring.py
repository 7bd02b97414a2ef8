"""Score a partitioned data set on a Dask cluster: python examples/dask_scoring.py MODEL"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from distributed import LocalCluster

import ort_cffi as ort


def score(session: ort.Session, rows: Any) -> Any:
    return session(rows)[0]


def score_partitions(client: Any, model: Path, partitions: list[Any]) -> list[Any]:
    # A session made from bytes carries its model, so the workers need not see the file.
    session = ort.Session(model.read_bytes(), threads=1)
    # Broadcasting loads it once in each worker, where all tasks and threads then share it.
    [everywhere] = client.scatter([session], broadcast=True, hash=False)
    futures = [client.submit(score, everywhere, rows) for rows in partitions]
    return list(client.gather(futures))


def main() -> None:
    model = Path(sys.argv[1])
    [first_input] = ort.inspect_model(model).inputs
    shape = [100 if size is None else size for size in first_input.shape or ()]
    partitions = [np.random.default_rng(seed).random(shape, np.float32) for seed in range(16)]
    local: Any = LocalCluster
    with local(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster:
        client = cluster.get_client()
        client.amm.stop()  # Or Dask may drop an idle worker's copy, which is then loaded again.
        results = score_partitions(client, model, partitions)
    print(f"Scored {sum(map(len, results))} rows in {len(results)} partitions.")


if __name__ == "__main__":
    main()
