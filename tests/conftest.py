import os
import signal
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import pytest
from hypothesis import HealthCheck, settings

import pretrained
from support import needing_the_official_package, unavailable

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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with needing_the_official_package():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with needing_the_official_package():
        return (yield)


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
def extensions_library():
    if sys.platform != "linux":
        pytest.skip("only on Linux does this library load without its own version of Python")
    return fetched(pretrained.extensions_library)


@pytest.fixture(scope="session")
def official():
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    return onnxruntime
