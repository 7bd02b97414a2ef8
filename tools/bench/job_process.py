"""A job in new processes, where nothing else counts towards its CPU time and memory."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bench.jobs import Figures, load


def in_processes(count: int, job: Callable[..., Figures], *arguments: Any) -> list[Figures]:
    """Do a job in several new processes, which start on it together once all have loaded."""
    with ExitStack() as stack:
        pipes = []
        for _ in range(count):
            process = subprocess.Popen(
                [sys.executable, "-m", "bench.job_process"],
                cwd=Path(__file__).parents[1],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
            stack.enter_context(process)
            assert process.stdin and process.stdout
            pickle.dump((job, arguments), process.stdin)
            pipes.append((process.stdin, process.stdout))
        for _, replies in pipes:
            replies.read(1)
        for orders, _ in pipes:
            orders.close()
        return [pickle.loads(replies.read()) for _, replies in pipes]


def main() -> None:
    job, arguments = pickle.load(sys.stdin.buffer)
    load(arguments[0])
    print(end=".", flush=True)
    sys.stdin.buffer.read()
    figures = job(*arguments)
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    pickle.dump(figures._replace(megabytes=int(peak) / 1024), sys.stdout.buffer)


if __name__ == "__main__":
    main()
