"""The runtime's log."""

import logging

import pytest

import ort_cffi as ort

import models
from support import f32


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
