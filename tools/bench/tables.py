"""Records and frames through `prepare`, beside the glue that users of the official package write."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa

import ort_cffi as ort

import models
from bench.timing import Workload

NAMES = [f"c{number}" for number in range(20)]
LIBRARIES: dict[str, Callable[[Any], Any]] = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "Arrow": pa.table,
}
Glue = Callable[[Any], Mapping[str, object]]


def _record_as_matrix(record: Any) -> Mapping[str, object]:
    return {"X": np.array([[record[name] for name in NAMES]], np.float32)}


def _record_by_column(record: Any) -> Mapping[str, object]:
    return {name: np.array([[record[name]]], np.float32) for name in NAMES}


def _records_as_matrix(records: Any) -> Mapping[str, object]:
    return {"X": np.array([[record[name] for name in NAMES] for record in records], np.float32)}


def _records_by_column(records: Any) -> Mapping[str, object]:
    return {
        name: np.array([record[name] for record in records], np.float32)[:, None] for name in NAMES
    }


def _frame_as_matrix(frame: Any) -> Mapping[str, object]:
    if isinstance(frame, pd.DataFrame):
        return {"X": frame[NAMES].to_numpy(np.float32)}
    if isinstance(frame, pl.DataFrame):
        return {"X": frame.select(NAMES).cast(pl.Float32).to_numpy(order="c")}
    return {"X": np.stack([frame[name].to_numpy() for name in NAMES], axis=1, dtype=np.float32)}


def _frame_by_column(frame: Any) -> Mapping[str, object]:
    return {name: frame[name].to_numpy().astype(np.float32)[:, None] for name in NAMES}


def _columns(rows: int) -> dict[str, Any]:
    """Fifteen columns of floats, and five of integers."""
    random = np.random.default_rng(0)
    return {
        name: random.random(rows) if number % 4 else random.integers(0, 100, rows)
        for number, name in enumerate(NAMES)
    }


def tables(folder: Path) -> Iterator[Workload]:
    """Tables of 20 columns, against hand-written glue"""
    matrix = models.build(
        "(float[N,20] X) => (float[N,1] y) { y = MatMul(X, w) }", w=np.ones((20, 1), "f")
    )
    inputs = ", ".join(f"float[N,1] {name}" for name in NAMES)
    columns = models.build(f"({inputs}) => (float[N,1] y) {{ y = Sum({', '.join(NAMES)}) }}")
    yield from _workloads(
        "one matrix", matrix, _record_as_matrix, _records_as_matrix, _frame_as_matrix
    )
    yield from _workloads(
        "20 inputs", columns, _record_by_column, _records_by_column, _frame_by_column
    )


def _workloads(
    inputs: str, model: bytes, for_record: Glue, for_records: Glue, for_frame: Glue
) -> Iterator[Workload]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    official, ours = onnxruntime.InferenceSession(model, options), ort.Session(model, threads=1)

    def pair(name: str, data: object, glue: Glue, rounds: int) -> Workload:
        # A dict's keys have no order, so records need to be told a matrix's, as the glue is.
        columns = NAMES if len(ours.inputs) == 1 and isinstance(data, dict | list) else None
        return Workload(
            f"{name}, {inputs}",
            lambda: official.run(None, glue(data)),
            lambda: ours.run(ours.prepare(data, columns=columns)),
            rounds=rounds,
        )

    records = pd.DataFrame(_columns(1000)).to_dict("records")
    yield pair("one record", records[0], for_record, 21)
    yield pair("1,000 records", records, for_records, 11)
    for rows, rounds in (1, 11), (100_000, 7), (1_000_000, 7):
        table = _columns(rows)
        for library, make in LIBRARIES.items():
            yield pair(f"{library}, {rows:,} by 20", make(table), for_frame, rounds)
