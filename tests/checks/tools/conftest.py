import pytest

from harness.checkpoints.twins import dictated_twin
from tests.checks.tools.toy_tools import serving, write_source


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("tools") / "source")


@pytest.fixture(scope="session")
def twin(source):
    return dictated_twin(f"twin:{source}")


@pytest.fixture(scope="session")
def running(twin):
    with serving(twin) as server:
        yield server


@pytest.fixture
def server(running):
    running.mend()
    return running
