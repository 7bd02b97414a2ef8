"""What a user's type checker makes of the package."""

import re
import sys

from support import ROOT, TESTS, need, run_process


def test_mypy_refuses_the_marked_lines_and_no_others(tmp_path):
    need("mypy")
    program = TESTS / "scenarios/type_checked.py"
    lines = enumerate(program.read_text().splitlines(), start=1)
    marked = {number for number, line in lines if line.endswith("# Refused.")}
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program]
    done = run_process(command, cwd=tmp_path, check=False, env={"MYPYPATH": str(ROOT)}, timeout=600)
    refused = {int(number) for number in re.findall(r":(\d+): error", done.stdout)}
    assert marked and refused == marked, done.stdout
