"""Time ort_cffi beside the official package, interleaved, and print official time / our time."""

import argparse
import os
import re
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

from bench import (
    batching,
    conversations,
    features,
    generation,
    idle_workers,
    processes,
    report,
    runs,
    scale,
    tables,
    tracing,
)
from bench.timing import Result, measure

GROUPS = {
    "idle": idle_workers.idle_workers,
    "map": batching.many_inputs,
    "clients": batching.many_clients,
    "batched": batching.other_models,
    "tables": tables.tables,
    "real": runs.real_models,
    "generation": generation.generation,
    "conversations": conversations.conversations,
    "loading": processes.loading,
    "processes": processes.new_processes,
    "threads": runs.threads,
    "small": runs.small_models,
    "sizes": runs.tensor_sizes,
    "values": features.values,
    "features": features.features,
    "scale": scale.ten_times_the_size,
    "trace": tracing.first_nan,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"default: all of {', '.join(GROUPS)}")
    parser.add_argument("--match", default="", help="only workloads whose name has this pattern")
    parser.add_argument(
        "--write", action="store_true", help="update the manual's figures and its chart"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - GROUPS.keys():
        parser.error(f"no such group: {', '.join(unknown)}")
    if arguments.write and arguments.match:
        parser.error("--write needs whole groups")

    onnxruntime.set_default_logger_severity(3)
    titles = {name: group.__doc__ or name for name, group in GROUPS.items()}
    sections: dict[str, list[Result]] = {}
    for name in arguments.groups or GROUPS:
        title = titles[name]
        print(f"\n{title}\n\n{report.HEADER}")
        with tempfile.TemporaryDirectory() as folder:
            for workload in GROUPS[name](Path(folder)):
                if re.search(arguments.match, workload.name):
                    result = measure(workload)
                    sections.setdefault(title, []).append(result)
                    print(report.row(result), flush=True)
    if arguments.write:
        report.write(list(titles.values()), sections)


if __name__ == "__main__":
    main()
