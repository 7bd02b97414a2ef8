"""Every public name has a docstring, and the examples in the docstrings run."""

import ast
import doctest
import functools
import inspect
import multiprocessing
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi import compat

import models
from support import ROOT, in_subprocess, linux_only


def has_docstring(thing):
    """Whether one is written out. A dataclass or a named tuple falls back on its signature."""
    return bool(thing.__doc__) and not thing.__doc__.startswith(f"{thing.__name__}(")


def members(kind):
    """The public methods and properties that a class has from this package."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("ort_cffi")]
    for name in {name for base in ours for name in vars(base) if not name.startswith("_")}:
        member = inspect.getattr_static(kind, name)
        if isinstance(member, classmethod | staticmethod):
            member = member.__func__
        if inspect.isfunction(member) or isinstance(member, property | functools.cached_property):
            yield name, member


def undocumented(package):
    for name in package.__all__:
        thing = getattr(package, name)
        if not has_docstring(thing):
            yield name
        if inspect.isclass(thing):
            yield from (f"{name}.{key}" for key, member in members(thing) if not member.__doc__)


def test_every_public_name_exists():
    assert all(getattr(ort, name).__name__ == name for name in ort.__all__)


@pytest.mark.parametrize("package", [ort, compat], ids=["ort_cffi", "compat"])
def test_every_public_name_has_a_docstring(package):
    names = sorted(undocumented(package))
    assert not names, " ".join(names)


def test_every_top_level_name_has_an_example():
    names = [name for name in ort.__all__ if ">>>" not in (getattr(ort, name).__doc__ or "")]
    assert not names, " ".join(names)


def docstrings_with_examples():
    for path in sorted((ROOT / "ort_cffi").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                text = ast.get_docstring(node) or ""
                if ">>>" in text:
                    yield doctest.DocTestParser().get_doctest(
                        text,
                        globs={"np": np, "ort": ort, "__name__": "__main__"},
                        name=getattr(node, "name", path.stem),
                        filename=str(path),
                        lineno=node.body[0].lineno - 1,
                    )


def run_example(docstring, folder):
    (folder / "relu.onnx").write_bytes(models.relus(1))
    os.chdir(folder)
    failed, _ = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(docstring)
    assert not failed


@linux_only
@in_subprocess(timeout=600)
def test_the_examples_run(tmp_path):
    """Each runs in a fork made before the runtime is opened, which it may therefore configure."""
    docstrings, failed = list(docstrings_with_examples()), []
    for docstring in docstrings:
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        child = multiprocessing.get_context("fork").Process(
            target=run_example, args=(docstring, folder)
        )
        child.start()
        child.join()
        if child.exitcode:
            failed.append(docstring.name)
    assert len(docstrings) > 15 and failed == []
