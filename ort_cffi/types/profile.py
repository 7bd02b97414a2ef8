"""What `Session(profile=...)` recorded."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ort_cffi.types.paths import StrPath


class OperatorCost(NamedTuple):
    """The time that went on one type of operator.

    Attributes:
        operator: Its name, such as "MatMul".
        calls: How many times a node of that type ran.
        seconds: Their total time. That of an If, a Loop or a Scan leaves out its body's, whose
            nodes count under their own operators.
        share: Their part of the time in all operators, from 0 to 1.
    """

    operator: str
    calls: int
    seconds: float
    share: float


@dataclass(frozen=True)
class Profile:
    """What a session recorded between its load and `Session.end_profiling`.

    Attributes:
        trace: A Chrome trace, as JSON text.
        path: The file that holds it, if `profile=` was a prefix for one.

    Examples:
        >>> session = ort.Session("relu.onnx", profile=True)
        >>> _ = session([[1] * 16])
        >>> [(cost.operator, cost.calls) for cost in session.end_profiling().summary()]
        [('Relu', 1)]
    """

    trace: str = field(repr=False)
    path: Path | None

    @property
    def events(self) -> list[dict[str, Any]]:
        """The events of the trace, each as a dict."""
        import json

        events: list[dict[str, Any]] = json.loads(self.trace)
        return events

    def summary(self) -> list[OperatorCost]:
        """Give the time by type of operator, costliest first."""
        calls: Counter[str] = Counter()
        microseconds: Counter[str] = Counter()
        for operator, spent in _own_times(self.events):
            calls[operator] += 1
            microseconds[operator] += spent
        total = microseconds.total() or 1
        return [
            OperatorCost(operator, calls[operator], spent / 1e6, spent / total)
            for operator, spent in microseconds.most_common()
        ]

    def save(self, path: StrPath) -> None:
        """Write the trace, for chrome://tracing or Perfetto.

        Args:
            path: The file to write.
        """
        Path(path).write_text(self.trace, encoding="utf-8")


def _own_times(events: Iterable[dict[str, Any]]) -> Iterator[tuple[str, int]]:
    """The operator of each node that ran, and its microseconds less those of the graphs it ran.

    An event is recorded as it ends, so those inside it come just before it on its thread.
    """
    ended: defaultdict[int, list[dict[str, Any]]] = defaultdict(list)
    for event in events:
        is_node = event.get("cat") == "Node" and event["name"].endswith("_kernel_time")
        if not is_node and event["name"] != "SequentialExecutor::Execute":
            continue
        earlier, inner = ended[event["tid"]], 0
        while earlier and earlier[-1]["ts"] >= event["ts"]:
            inner += earlier.pop()["dur"]
        earlier.append(event)
        if is_node:
            yield event["args"]["op_name"], max(0, event["dur"] - inner)
