"""Ending a session's profiling, and reading what it recorded."""

import re
from pathlib import Path

from ort_cffi.errors import OrtError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import fetch_text, lib
from ort_cffi.types.profile import Profile


def end_profiling(model: LoadedModel) -> Profile:
    if not model.profiling:
        raise OrtError("This session is not profiling. Make it with profile=True.")
    model.profiling = False
    path = Path(fetch_text(lib.SessionEndProfiling, model.handle.pointer))
    temporary = model.temporary_profile
    try:
        trace = (temporary.read(path) if temporary else path.read_bytes()).decode(errors="replace")
    except OSError as error:
        raise OrtError(f"The profile could not be written to {str(path)!r}.") from error
    if (mended := _with_names_escaped(trace, model)) != trace and not temporary:
        path.write_text(mended, encoding="utf-8")
    return Profile(mended, None if temporary else path)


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
