"""Runs one test function in this new process, for `support.in_subprocess`."""

import ast
import inspect
import pickle
import sys
from pathlib import Path
from types import ModuleType

import pytest
from _pytest.assertion.rewrite import rewrite_asserts

from support import SKIPPED, needing_the_official_package


def import_like_pytest(path):
    """Import a test file under its base name, with asserts that show their values."""
    source = path.read_bytes()
    tree = ast.parse(source)
    rewrite_asserts(tree, source, str(path))
    module = sys.modules[path.stem] = ModuleType(path.stem)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    exec(compile(tree, path, "exec"), vars(module))
    return module


if __name__ == "__main__":
    path, name, arguments = sys.argv[1:]
    test = inspect.unwrap(getattr(import_like_pytest(Path(path)), name))
    try:
        with needing_the_official_package():
            test(**pickle.loads(bytes.fromhex(arguments)))
    except pytest.skip.Exception as skipped:
        print(f"\n{SKIPPED}{skipped}")
