"""The code of docs/generation.md prints what its comments say."""

import re

from support import ROOT, UNPOISONED, need, run_printed


def test_the_page(smollm2_int4, t5_small, tmp_path):
    need("tokenizers")
    for folder in smollm2_int4, t5_small:
        (tmp_path / folder.name).symlink_to(folder)
    page = (ROOT / "docs/generation.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", page))
    printed = run_printed(code, cwd=tmp_path, env=UNPOISONED).stdout
    assert printed.splitlines() == re.findall(r"print\(.*  # (.*)", code)
