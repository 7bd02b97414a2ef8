"""List each function of the C API as wrapped or raw-only, by group, with the reason.

A function counts as wrapped when the package's source calls it. Writes docs/coverage.md.
"""

import argparse
import re
import sys
import textwrap
import tomllib
from pathlib import Path

from ort_cffi import capi

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "coverage.md"

GROUPS = tomllib.loads((ROOT / "tools" / "api_groups.toml").read_text(encoding="utf-8"))

# Names that the source assembles at run time, and the code that does so.
ASSEMBLED = {
    r"SessionGet(Input|Output|OverridableInitializer)(Count|Name|TypeInfo)": 'f"SessionGet{role}{part}"',
    r"SessionGetMemoryInfoFor(In|Out)puts": 'f"SessionGetMemoryInfoFor{side}"',
    r"(Create|Update|Release)(CUDA|TensorRT|ROCM|Dnnl|CANN)ProviderOptions": 'f"Create{word}ProviderOptions"',
    r"SessionOptionsAppendExecutionProvider_(CUDA_V2|TensorRT_V2|ROCM|Dnnl|CANN)": "Provider_{suffix}",
    r"Release(SessionOptions|RunOptions|TypeInfo|TensorTypeAndShapeInfo|ModelMetadata|MemoryInfo|IoBinding"
    r"|CustomOpDomain|ThreadingOptions|PrepackedWeightsContainer|LoraAdapter"
    r"|ModelCompilationOptions)": 'f"Release{thing',
}


def is_wrapped(name: str, python: str, loops: str) -> bool:
    return bool(
        re.search(rf"\blib\.{name}\b", python)
        or re.search(rf"\b{name}\b(?=[( )])(?! [a-z])", loops)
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
    for title, group in GROUPS.items():
        members = [name for name in names if re.search("|".join(group["patterns"]), name)]
        names = [name for name in names if name not in members]
        lines += ["", f"## {title}"]
        for label, wanted, reason in (
            ("Wrapped", True, ""),
            ("Raw-only", False, f" {group['why_raw']}"),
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
