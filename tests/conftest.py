"""Settings for all tests: seeded hypothesis, and a build cache of their own."""

import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
os.environ["SDFG_DEBUG"] = "1"


def pytest_addoption(parser):
    parser.addoption("--refresh-golden", action="store_true", help="write tests/golden/expected again")


@pytest.fixture(scope="session", autouse=True)
def _private_cache():
    if "SDFG_CACHE_DIR" in os.environ:
        yield
        return
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SDFG_CACHE_DIR", folder)
        yield


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a time stamp, and parallel workers must agree on each test's name."""
    return argname if isinstance(val, bytes) else None
