"""The end of a process that still has work under way."""

import pytest

from support import run_scenario


@pytest.mark.parametrize("work", ["endless", "brief", "logging", "loading", "python"])
def test_exit_with_work_in_flight(work):
    assert run_scenario("exit_during_work", work).stderr == ""
