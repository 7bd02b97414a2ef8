"""List each function of the C API as wrapped or raw-only, by group, with the reason.

A function counts as wrapped when the package's source calls it. Writes docs/coverage.md.
"""

import argparse
import re
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

from ort_cffi import capi

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "coverage.md"


class Group(NamedTuple):
    title: str
    pattern: str
    why_raw: str


# A function belongs to the first group that it matches.
GROUPS = [
    Group("Training", "Training", "Out of scope: published runtimes do not have it."),
    Group("Graphics interop", r"External(Resource|Memory|Semaphore)|Import|Semaphore|CreateTensorFromMemory", "API 24 defines only Direct3D 12 resources."),
    Group("Compiling", r"Compil|Compatibility(Info|For)", "They stream the output, place each weight, or check a compiled model before it is loaded; loading it checks too."),
    Group("Model editor", r"Editor|^Create(Graph|Model|Node|ValueInfo|OpAttr|SessionFromModel|\w+TypeInfo|TensorTypeAndShapeInfo)$|^(Set|Add)\w*Graph(Inputs|Outputs|ToModel)?$|^Set\w*(Dimensions|ElementType)$|^Release(Graph|Model|Node|ValueInfo|OpAttr)$", "The editor declares only tensors, and a session made straight from its model knows no custom operators."),
    Group("Provider authoring", r"^(Graph|Node|ValueInfo|OpAttr)_|^GetValueInfo|ExternalInitializerInfo|GetEpApi", "They read a graph that only a provider written in C is ever given."),
    Group("Custom operators", r"Kernel|CustomOp|ShapeInfer|^(Create|Invoke|Release)Op$|ReadOpAttr|^Logger_", "They serve kernels written in C. A Python operator has numpy and `logging`, and sizes its outputs as it runs."),
    Group("Threads", r"Thread|SetGlobal|RunAsync", "They hook the creation of native threads, or tune the shared pool; `threads=` with `config=` tunes a session's own. `RunAsync` refuses one thread, and crashes if its session goes first."),
    Group("Providers and devices", r"Provider|Ep[A-Z_]|Device(?!.*Mem)(?<!ToDevice)|Stream|KeyValue|CopyTensors", "Superseded struct forms, options that are pointers, stream handles, selection callbacks, and diagnostics. Unregistering a plugin crashes its live tensors."),
    Group("Bindings", r"Bind|Bound", "A changed binding is made anew, and it knows its own names."),
    Group("Memory", r"Alloc|Arena|MemoryInfo", "They supply or tune allocators. Sessions and devices come with their own, and `arena=` chooses among them."),
    Group("Runs and adapters", r"^Run|RunOptions|RunConfig|Lora", "Getters for what the caller set. An adapter is read into memory, so that rewriting its file cannot change it."),
    Group("Sessions", r"Session|Metadata|Profiling|MemPattern|Initializer|FreeDimension|Prepacked|OptimizedModel|Deterministic|OpNumThreads", "Getters for what the caller set, switches back to a default, and other forms of a wrapped call."),
    Group("Environment and errors", r"Env|Telemetry|Status|Error|Language|BuildInfo|Logging|InteropApi", "Other forms of a wrapped call. The environment is never released."),
    Group("Values and types", "", "Other forms of a wrapped call, some of which cut strings at a NUL; opaque and block-sparse values, which no published kernel takes."),
]  # fmt: skip

# Names that the source assembles at run time, and the code that does so.
ASSEMBLED = {
    r"SessionGet(Input|Output|OverridableInitializer)(Count|Name|TypeInfo)": 'f"SessionGet{role}{part}"',
    r"SessionGetMemoryInfoFor(In|Out)puts": 'f"SessionGetMemoryInfoFor{side}"',
    r"(Create|Update|Release)(CUDA|TensorRT|ROCM|Dnnl|CANN)ProviderOptions": 'f"Create{word}ProviderOptions"',
    r"SessionOptionsAppendExecutionProvider_(CUDA_V2|TensorRT_V2|ROCM|Dnnl|CANN)": "Provider_{suffix}",
    r"Release(SessionOptions|RunOptions|TypeInfo|TensorTypeAndShapeInfo|ModelMetadata|MemoryInfo|IoBinding"
    r"|CustomOpDomain|ThreadingOptions|PrepackedWeightsContainer|LoraAdapter|Graph|Model|ValueInfo|OpAttr"
    r"|ModelCompilationOptions)": 'f"Release{kind',
}


def is_wrapped(name: str, python: str, loops: str) -> bool:
    option = name.removeprefix("ModelCompilationOptions_Set")
    return bool(
        re.search(rf"\blib\.{name}\b", python)
        or re.search(rf"\b{name}\b(?=[( )])(?! [a-z])", loops)
        or (option != name and re.search(rf'set_option\(\s*"{option}"', python))
        or any(
            re.fullmatch(pattern, name) and code in python for pattern, code in ASSEMBLED.items()
        )
    )


def page() -> str:
    python = "\n".join(
        path.read_text(encoding="utf-8") for path in (ROOT / "ort_cffi").rglob("*.py")
    )
    loops = re.sub(
        r"(?s)/\*.*?\*/", "", (ROOT / "ort_cffi/native/loops.c").read_text(encoding="utf-8")
    )
    tables = capi.api, capi.editor, capi.compiler, capi.interop
    names = sorted(name for table in tables for name in dir(table))
    wrapped = {name for name in names if is_wrapped(name, python, loops)}
    lines = [
        "# C API coverage",
        "",
        f"Of the {len(names)} functions in API 24's four tables, {len(wrapped)} are wrapped. The rest are raw-only:",
        "`ort_cffi.capi` reaches all of them. `python tools/api_coverage.py` writes this page.",
    ]
    for group in GROUPS:
        members = [name for name in names if re.search(group.pattern, name)]
        names = [name for name in names if name not in members]
        lines += ["", f"## {group.title}"]
        for label, wanted, reason in (
            ("Wrapped", True, ""),
            ("Raw-only", False, f" {group.why_raw}"),
        ):
            if listed := [f"`{name}`" for name in members if (name in wrapped) == wanted]:
                lines += [
                    "",
                    textwrap.fill(f"**{label} ({len(listed)}).**{reason} {', '.join(listed)}", 100),
                ]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page would change")
    text = page()
    if not parser.parse_args().check:
        PAGE.write_text(text, encoding="utf-8")
        print(text, end="")
    elif PAGE.read_text(encoding="utf-8") != text:
        sys.exit(f"{PAGE} is out of date. Run tools/api_coverage.py.")


if __name__ == "__main__":
    main()
