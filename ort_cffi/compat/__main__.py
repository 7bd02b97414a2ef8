"""Run a program with `onnxruntime` replaced: python -m ort_cffi.compat script.py | -m module"""

import os
import runpy
import sys

from ort_cffi.compat import install


def main() -> None:
    """Install `compat`, and run the script or module as Python itself would."""
    install()
    match sys.argv[1:]:
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments] if not script.startswith("-"):
            if not os.path.exists(script):
                sys.exit(f"There is no file {script!r}.")
            sys.argv = [script, *arguments]
            if not sys.flags.safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            runpy.run_path(script, run_name="__main__")
        case _:
            sys.exit("usage: python -m ort_cffi.compat (SCRIPT | -m MODULE) [ARGUMENT ...]")


if __name__ == "__main__":
    main()
