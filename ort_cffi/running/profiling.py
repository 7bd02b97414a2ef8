"""What `Session(profile=...)` recorded."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ort_cffi.errors import OrtError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import fetch_text, lib
from ort_cffi.types.paths import StrPath


class OperatorCost(NamedTuple):
    """The time that went on one type of operator.

    Attributes:
        operator: Its name, such as "MatMul".
        calls: How many times a node of that type ran.
        seconds: Their total time. That of a Loop or an If includes its body's.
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
        for event in self.events:
            if event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
                calls[event["args"]["op_name"]] += 1
                microseconds[event["args"]["op_name"]] += event["dur"]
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


def end_profiling(model: LoadedModel) -> Profile:
    if not model.profiling:
        raise OrtError("This session is not profiling. Make it with profile=True.")
    model.profiling = False
    path = Path(fetch_text(lib.SessionEndProfiling, model.handle.pointer))
    try:
        trace = path.read_bytes().decode(errors="replace")
    except OSError as error:
        raise OrtError(f"The profile could not be written to {str(path)!r}.") from error
    if (mended := _with_names_escaped(trace, model)) != trace:
        path.write_text(mended, encoding="utf-8")
    return Profile(mended, None if model.profile_folder else path)


def _with_names_escaped(trace: str, model: LoadedModel) -> str:
    """Older runtimes write the names of nodes into the JSON just as they are."""
    import json

    names = {node.name for nodes in model.placement.values() for node in nodes}
    escapes = {name: json.dumps(name, ensure_ascii=False)[1:-1] for name in names}
    awkward = sorted((name for name in names if escapes[name] != name), key=len, reverse=True)
    if not awkward or any(f'"name" :"{escapes[name]}_kernel_time"' in trace for name in awkward):
        return trace
    pattern = f'(?<="name" :")({"|".join(map(re.escape, awkward))})'
    return re.sub(pattern, lambda found: escapes[found[0]], trace)
