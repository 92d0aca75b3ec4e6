"""Three nodes on one PostgreSQL, behind an nginx that goes round them."""

import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from harness.ports import free_ports, is_open
from harness.server import LOOPBACK, PATIENCE_SECONDS, ROOT, Server, eventually, serve

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log /dev/null; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream nodes {{ {nodes} }}
    server {{
        listen {address};
        location / {{
            proxy_pass http://nodes; proxy_http_version 1.1; proxy_set_header Host $host; proxy_buffering off;
        }}
    }}
}}
"""


class Postgres:
    """With its default limit on connections."""

    def __init__(self, folder: Path) -> None:
        self.folder, (self.port,) = folder, free_ports(1)
        self.url = f"postgres://hostler:hostler@{LOOPBACK}:{self.port}/hostler"
        self.start()

    def start(self) -> None:
        with (self.folder / "log").open("wb") as log:
            script = ROOT / "host/store/postgres.sh"
            self._process = subprocess.Popen([script, self.folder, str(self.port)], stderr=log)
        while "ready to accept connections" not in self.log():
            assert self._process.poll() is None, self.log()
            time.sleep(0.05)

    def crash(self) -> None:
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def log(self) -> str:
        return (self.folder / "log").read_text()


@contextmanager
def postgres() -> Iterator[Postgres]:
    # Only its owner can enter pytest's own folder.
    with tempfile.TemporaryDirectory() as folder:
        database = Postgres(Path(folder))
        try:
            yield database
        finally:
            database.crash()


class Fleet:
    def __init__(self, folder: Path, database: Postgres, config: str, stack: ExitStack) -> None:
        self.database, self._folder, self._stack = database, folder, stack
        self._config = f'database.url = "{database.url}"\n{config}'
        self.nodes: list[Server] = []
        self.port = 0

    def add(self, *apps: Path, http: int = 0) -> Server:
        """With an empty state folder."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        self.nodes.append(self._stack.enter_context(serve(folder, *apps, config=self._config, http=http)))
        return self.nodes[-1]

    def balance(self) -> None:
        (self.port,) = free_ports(1)
        nodes = "".join(f"server {LOOPBACK}:{node.http_port} fail_timeout=1s;" for node in self.nodes)
        (self._folder / "nginx.conf").write_text(NGINX.format(nodes=nodes, address=f"{LOOPBACK}:{self.port}"))
        command: list[str | Path] = ["nginx", "-p", self._folder, "-c", "nginx.conf", "-e", "stderr"]
        self._stack.callback(self._stack.enter_context(subprocess.Popen(command)).kill)
        eventually(lambda: is_open(self.port), lambda: "nginx did not start")


@contextmanager
def fleet(folder: Path, config: str = "", http: int = 0) -> Iterator[Fleet]:
    """`http` is the first node's port."""
    with postgres() as database, ExitStack() as stack:
        nodes = Fleet(folder, database, config, stack)
        for port in http, 0, 0:
            nodes.add(http=port)
        nodes.balance()
        yield nodes


def ask(port: int, app: str, target: str, body: str | None = None) -> tuple[int, str]:
    """On a connection of its own."""
    connection = HTTPConnection(LOOPBACK, port, timeout=PATIENCE_SECONDS)
    try:
        connection.request("GET" if body is None else "POST", target, body, {"Host": f"{app}.localhost"})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()
