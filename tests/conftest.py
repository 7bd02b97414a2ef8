import os
import signal

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import pytest
from hypothesis import HealthCheck, settings

import pretrained
from support import unavailable

# A background job inherits an ignored SIGINT, and would pass that on to the tests of Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def fetched(fetch):
    try:
        return fetch()
    except Exception as error:
        unavailable(f"cannot download {fetch.__name__}: {type(error).__name__}")


@pytest.fixture(scope="session")
def minilm():
    return fetched(pretrained.minilm)


@pytest.fixture(scope="session")
def silero():
    return fetched(pretrained.silero_vad)


@pytest.fixture(scope="session")
def official():
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    return onnxruntime
