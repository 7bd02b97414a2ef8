"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import re
import sys

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import ROOT, need, run_printed, run_process, run_scenario

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text(encoding="utf-8"))


def test_readme_example(minilm):
    need("tokenizers")
    [example] = blocks(ROOT / "README.md", "python")
    assert run_printed(example).stdout.splitlines() == re.findall(r"print\(.*  # (.*)", example)


def test_first_run():
    lines = run_process([sys.executable, str(ROOT / "examples/first_run.py")]).stdout.splitlines()
    assert lines[1] == "setosa with probability 1.00" and len(lines) == 4


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "pycon")], ids=lambda page: page.name
)
def test_examples(page, tmp_path):
    (tmp_path / "adaptable.onnx").write_bytes(models.low_rank_adaptable())
    models.save_adapter(
        tmp_path / "style.onnx_adapter", a=np.ones((4, 1), "f"), b=np.ones((1, 4), "f")
    )
    (tmp_path / "examples.txt").write_text("\n".join(blocks(page, "pycon")), encoding="utf-8")
    run_scenario("doctest_file", "examples.txt", cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")
    ):
        text = (page.parent / path).read_text(encoding="utf-8")
        assert not anchor or re.search(rf"(?im)^#+ {anchor.replace('-', '.')}$", text), anchor


def test_the_reference_has_every_public_name_once():
    listed = re.findall(r"(?m)^::: ort_cffi\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"))
    assert sorted(listed) == ort.__all__
