"""The binary under test, and the apps that it serves."""

import base64
import hashlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_private_key

ROOT = Path(__file__).resolve().parents[3]
BINARY = os.environ.get("HOSTLER_BIN") or ROOT / "target/debug/hostler"
LOOPBACK = "127.0.0.1"

PATIENCE_SECONDS = 30
# A debug build compiles every component before it listens.
START_SECONDS = 400


def eventually(is_done: Callable[[], object], complaint: Callable[[], str]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_done():
        assert time.monotonic() < deadline, complaint()
        time.sleep(0.05)


def write_app(folder: Path, manifest: str, *files: Path) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "hostler.toml").write_text(manifest)
    for file in files:
        shutil.copy(file, folder)
    return folder


def build_example(name: str) -> Path:
    folder = ROOT / "examples" / name
    subprocess.run([BINARY, "build", folder], cwd=ROOT, check=True)
    return folder


def build_guest(name: str) -> Path:
    command = ["cargo", "build", "--release", "--target", "wasm32-wasip2", "--target-dir", "target/guests"]
    subprocess.run(
        [*command, "--manifest-path", "host/hostler/tests/guests/Cargo.toml"], cwd=ROOT, check=True
    )
    return ROOT / f"target/guests/wasm32-wasip2/release/{name}.wasm"


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    state: Path
    http_port: int
    https_port: int
    admin_port: int
    #: What clients trust in the place of the local CA.
    root: Path | None = None

    @property
    def admin(self) -> "Server":
        """For a client that is to reach the admin listener."""
        return replace(self, https_port=self.admin_port)

    @property
    def ca(self) -> Path:
        return self.root or self.state / "ca.pem"

    def url(self, target: str) -> str:
        """In the clear and by address, for a client that cannot be told a CA or a name's address."""
        return f"http://{LOOPBACK}:{self.http_port}{target}"

    def command(self, *words: str | Path) -> str:
        """Runs one of the binary's admin commands on this server, and returns what it prints."""
        return subprocess.check_output([BINARY, *words, "--state", self.state], text=True)

    def await_log(self, app: str, text: str) -> None:
        eventually(
            lambda: text in self.command("logs", app),
            lambda: f"{text!r} is not in the log:\n{self.command('logs', app)}",
        )

    def token(self, name: str, *flags: str) -> str:
        """A new token for remote admin."""
        return self.command("tokens", "create", name, *flags).strip()

    def key_hash(self) -> str:
        """The base64 SHA-256 of the public key that every leaf shares."""
        key = load_pem_private_key((self.state / "leaf.key").read_bytes(), None).public_key()
        info = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return base64.b64encode(hashlib.sha256(info).digest()).decode()

    @contextmanager
    def growing_less_than(self, limit: int) -> Iterator[None]:
        """Judges by the peak of resident memory, so a buffer that is freed again still counts."""
        proc = Path(f"/proc/{self.process.pid}")

        def peak() -> int:
            return int((proc / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024

        (proc / "clear_refs").write_text("5")  # Lowers the peak to the present size: see proc(5).
        before = peak()
        yield
        growth = peak() - before
        assert growth < limit, f"the server grew by {growth} bytes"


@contextmanager
def serve(
    folder: Path, *apps: Path, config: str = "", verb: str = "serve", http: int | None = 0, https: int = 0
) -> Iterator[Server]:
    """Serves `apps` with `config` in the operator's file. Port 0 is a free one, and None is no listener.

    The server shares our stderr, so pytest shows its log with a failure.
    """
    state, output, operator = folder / "state", folder / "stdout", folder / "server.toml"
    operator.write_text(f'admin = "{LOOPBACK}:0"\n{config}')
    flags = ["--http", "off" if http is None else f"{LOOPBACK}:{http}", "--https", f"{LOOPBACK}:{https}"]
    flags += ["--state", str(state), "--config", str(operator)]
    with (
        output.open("wb") as stdout,
        subprocess.Popen([BINARY, verb, *apps, *flags], stdout=stdout) as process,
    ):
        try:
            ports = _await_ports(process, output)
            yield Server(
                process, state, int(ports.get("http", 0)), int(ports["https"]), int(ports["admin API"])
            )
        finally:
            process.kill()


def _await_ports(process: subprocess.Popen[bytes], output: Path) -> dict[str, str]:
    deadline = time.monotonic() + START_SECONDS
    listener = re.compile(r"(?m)^(?:listening on )?(https?|admin API)(?:://| on )\S+:(\d+)\s")
    # The admin listener is printed last.
    while "admin API" not in (ports := dict(listener.findall(output.read_text()))):
        assert process.poll() is None, f"hostler exited with {process.returncode} before it listened"
        assert time.monotonic() < deadline, f"hostler did not listen within {START_SECONDS} s"
        time.sleep(0.05)
    return ports
