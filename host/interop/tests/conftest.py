import shutil

import pytest

from harness.server import build_example, build_guest, serve


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    """One server for examples/hello and examples/bench."""
    with serve(tmp_path_factory.mktemp("examples"), build_example("hello"), build_example("bench")) as server:
        yield server


@pytest.fixture(scope="session")
def chat_app(tmp_path_factory):
    """A copy of examples/chat, which a test may edit and deploy."""
    return shutil.copytree(build_example("chat"), tmp_path_factory.mktemp("app") / "chat")


@pytest.fixture(scope="session")
def chat(tmp_path_factory, chat_app):
    with serve(tmp_path_factory.mktemp("chat"), chat_app) as server:
        yield server


@pytest.fixture(scope="session")
def live_app():
    return build_guest("live")


@pytest.fixture(scope="session")
def live(tmp_path_factory, live_app):
    """A guest that echoes, and takes a datagram that begins with `!` as an order."""
    with serve(tmp_path_factory.mktemp("live"), live_app) as server:
        yield server


@pytest.fixture(scope="session")
def site_app():
    return build_example("site")


@pytest.fixture(scope="session")
def site(tmp_path_factory, site_app):
    with serve(tmp_path_factory.mktemp("site"), site_app) as server:
        yield server


@pytest.fixture(scope="session")
def todo_app():
    return build_example("todo")


@pytest.fixture(scope="module")
def todo(tmp_path_factory, todo_app):
    with serve(tmp_path_factory.mktemp("todo"), todo_app) as server:
        yield server


@pytest.fixture
def no_proxy(monkeypatch):
    """For clients that read a proxy from the environment."""
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="session")
def probe_wasm():
    """A handler and a middleware that do whatever a test asks."""
    return build_guest("probe")
