"""The runtime's log."""

import logging

import pytest

import ort_cffi as ort

import models
from support import f32, run_scenario


def test_the_runtimes_log_goes_to_logging(caplog, capfd):
    session = ort.Session(
        models.build("(int64[1] x) => (float[1] y) { y = Gather(w, x) }", w=f32(1), unused=f32(1))
    )
    with pytest.raises(ort.RunError):
        session([5])
    levels = {
        record.levelname: record.getMessage()
        for record in caplog.records
        if record.name == "ort_cffi"
    }
    assert "unused" in levels["WARNING"] and "bounds" in levels["ERROR"]
    assert capfd.readouterr().err == ""
    with caplog.at_level(logging.DEBUG, "ort_cffi"), pytest.raises(ort.RunError):
        session.run([[5]], options=ort.RunOptions(tag="request 7", log_level="verbose"))
    assert "request 7" in caplog.records[-1].ort_name


def printed(set_up, request):
    """What a program writes that loads a model with an unused weight, and makes a run that fails."""
    done = run_scenario("logging_program", set_up, request)
    assert done.stdout == "raised\nraised\n"
    return done.stderr


def test_without_logging_a_warning_is_printed_and_a_failure_is_only_raised():
    [line] = printed("nothing", "nothing").splitlines()
    assert line.startswith("ONNX Runtime warning") and "'unused'" in line


@pytest.mark.parametrize("request_", ["process", "session", "compat"])
def test_without_logging_a_requested_level_is_printed(request_):
    text = printed("nothing", request_)
    assert text.count("'unused'") == 1
    assert "ONNX Runtime info" in text and "ONNX Runtime debug" in text


def test_with_logging_each_message_appears_once():
    text = printed("root handler", "session")
    assert text.count("'unused'") == text.count("WARNING:ort_cffi:") == 1
    assert "DEBUG:ort_cffi:" in text and "ONNX Runtime warning" not in text


def test_a_level_on_our_logger_counts_for_more_than_a_requested_one():
    [line] = printed("own level", "session").splitlines()
    assert "'unused'" in line


@pytest.mark.parametrize("set_up", ["root level", "null handler", "disabled"])
def test_logging_can_silence_even_a_requested_level(set_up):
    assert printed(set_up, "session") == ""
