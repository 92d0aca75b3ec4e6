import pytest

from harness.server import build_example, serve


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    """One server for examples/hello and examples/bench."""
    with serve(tmp_path_factory.mktemp("examples"), build_example("hello"), build_example("bench")) as server:
        yield server
