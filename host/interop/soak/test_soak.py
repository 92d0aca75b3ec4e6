"""Twenty minutes of mixed load, deploys and misbehaving guests. It is not part of CI.

HOSTLER_BIN=target/release/hostler host/interop/run soak -s        # SOAK_MINUTES changes its length
"""

import os
import random
import re
import socket
import statistics
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
from websockets.sync.client import connect

from harness.client import Request
from harness.commands import Curl
from harness.fleet import ask
from harness.quic import Aioquic
from harness.server import LOOPBACK, PATIENCE_SECONDS, build_guest, serve, write_app

SECONDS = float(os.environ.get("SOAK_MINUTES", 20)) * 60
# Each with the status that it must get. Those with 200 break later.
MISDEEDS = {
    "/trap": 500,
    "/spin": 504,
    "/recurse": 500,
    "/allocate/64": 500,
    "/sleep/5000": 504,
    "/huge-header": 500,
    "/trap-after-head": 200,
}
# The levels follow the load a little, so they may end this much above where they levelled off.
SLACK = 1.15


def levels(server):
    proc = Path(f"/proc/{server.process.pid}")
    scrape = ["curl", "-fsS", "--unix-socket", server.state / "admin/socket", "http://localhost/metrics"]
    return {
        "MiB": int((proc / "status").read_text().split("VmRSS:")[1].split()[0]) / 1024,
        "descriptors": len(list((proc / "fd").iterdir())),
        "mappings": len((proc / "maps").read_text().splitlines()),
        "tasks": float(re.search(r"(?m)^hostler_tasks (\S+)", subprocess.check_output(scrape, text=True))[1]),
    }


@pytest.mark.timeout(SECONDS + 600)
def test_memory_descriptors_and_tasks_end_where_they_levelled_off(tmp_path):
    guests = {name: build_guest(name) for name in ("probe", "wasi2", "wasi3", "errand", "live")}
    rng, versions, done = random.Random(11), count(), Counter()

    def app(name, guest, is_new_code=False):
        limits = 'memory = "32MiB", cpu = "100ms", timeout = "2s"' if name == "rogue" else ""
        manifest = f"""name = "{name}"
            config.v = "{next(versions)}"
            sockets.drain = "2s"
            components.main.wasm = "{guest}.wasm"
            components.main.limits = {{ {limits} }}
            routes = [{{ path = "/{{*rest}}", handler = "main", layers = [{{ use = "compress" }}] }}]"""
        folder = write_app(tmp_path / name, manifest, guests[guest])
        if is_new_code:
            with (folder / f"{guest}.wasm").open("ab") as wasm:
                wasm.write(b"\0\x09\x08%08d" % next(versions))  # A custom section, with only a name.
        return folder

    def steady():
        protocol = rng.choice([["--h1"], []])
        command = ["h2load", *protocol, "-c8", "--rps=100", "-D2", "-H", ":authority: probe.localhost"]
        report = subprocess.check_output(
            [*command, f"https://{LOOPBACK}:{server.https_port}/bytes/2000"], text=True
        )
        assert " 0 failed" in report, report
        return int(re.search(r"(\d+) succeeded", report)[1])

    def echo():
        body, host = rng.randbytes(rng.randrange(200_000)), rng.choice(["probe", "wasi2", "wasi3"])
        client = rng.choice([Curl(server, "http/1.1"), Curl(server, "h2"), Aioquic(server, "h3")])
        answer = client.fetch(Request(f"{host}.localhost", "/echo", "POST", body=body))
        assert (answer.status, answer.body == body) == (200, True), answer

    def misbehave():
        target, status = rng.choice(list(MISDEEDS.items()))
        client = Curl(server, rng.choice(["http/1.1", "h2"]))
        assert client.fetch(Request("rogue.evil.localhost", target)).status == status, target

    def leave():
        with socket.create_connection((LOOPBACK, server.http_port)) as tcp:
            target = rng.choice(["/bytes/100000000", "/sleep/1000", "/drip/100", "/leak"])
            tcp.sendall(f"GET {target} HTTP/1.1\r\nHost: rogue.evil.localhost\r\n\r\n".encode())
            time.sleep(0.05)

    def store():
        assert ask(server.http_port, "errand", f"/set/{rng.randrange(500)}", "v") == (200, "set")
        assert ask(server.http_port, "errand", "/sql", "BEGIN\nSELECT 1") == (200, "[Integer(1)];")

    def chat():
        tcp = socket.create_connection((LOOPBACK, server.http_port))
        with connect("ws://live.localhost/socket", sock=tcp) as client:
            client.send("!join room")
            assert client.recv(PATIENCE_SECONDS) == "joined"
            ask(server.http_port, "live", "/publish/room", "news")
            assert client.recv(PATIENCE_SECONDS) == "news"

    def deploy():
        name = rng.choice(list(guests))
        server.command(
            "deploy", app(name, name, is_new_code=rng.random() < 0.1), *rng.choice([[], ["--canary", "50"]])
        )
        server.command(*rng.choice([["rollback", name], ["deploy", app(name, name)]]))
        server.command("deploy", app("guest", "probe"), "--tenant", "passing")
        server.command("tenants", "remove", "passing")

    def repeat(job, pause):
        while time.monotonic() < end:
            done[job.__name__] += job() or 1
            time.sleep(pause)

    jobs = {steady: 0, echo: 0.3, misbehave: 0.2, leave: 0.1, store: 0.05, chat: 0.2, deploy: 2}
    with serve(tmp_path) as server, ThreadPoolExecutor(len(jobs)) as pool:
        for name in guests:
            server.command("deploy", app(name, name))
        server.command("deploy", app("rogue", "probe"), "--tenant", "evil")
        end, samples = time.monotonic() + SECONDS, []
        running = [pool.submit(repeat, *job) for job in jobs.items()]
        while time.monotonic() < end:
            samples.append(levels(server))
            time.sleep(1)
            if any(job.done() for job in running):
                end = 0
        for job in running:
            job.result()

    print(f"\n{dict(done)}")
    quarter = len(samples) // 4
    medians = {
        name: [statistics.median(each[name] for each in samples[at * quarter :][:quarter]) for at in range(4)]
        for name in samples[0]
    }
    print(f"medians of each quarter: {medians}")
    assert all(last <= second * SLACK + 2 for _, second, _, last in medians.values())
