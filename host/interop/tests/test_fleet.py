"""Three nodes on PostgreSQL, behind nginx."""

import json
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPException
from itertools import count

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client
from websockets.sync.client import connect

from harness.fleet import Fleet, ask, fleet, postgres
from harness.pebble import pebble
from harness.server import BINARY, LOOPBACK, PATIENCE_SECONDS, build_guest, eventually, serve, write_app


@pytest.fixture(scope="module")
def app(tmp_path_factory, probe_wasm):
    """`/config/v` answers `v`, and the other routes are those of `guest`."""

    def write(name, v=1, more="", guest="errand"):
        manifest = f"""name = "{name}"\nconfig.v = "{v}"\n{more}
            components = {{ probe.wasm = "probe.wasm", main.wasm = "{guest}.wasm" }}
            routes = [{{ path = "/config/v", handler = "probe" }},
                      {{ path = "/{{*rest}}", handler = "main" }}]"""
        return write_app(tmp_path_factory.mktemp(name), manifest, probe_wasm, guests[guest])

    guests = {name: build_guest(name) for name in ("errand", "live")}
    return write


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    with fleet(tmp_path_factory.mktemp("fleet")) as nodes:
        yield nodes


def everywhere(nodes, app, target):
    return [ask(node.http_port, app, target) for node in nodes]


def test_faults_under_load_lose_nothing_that_was_acknowledged(tmp_path, app):
    numbers, keys, rows, answers, stop = count(), [], [], [], threading.Event()

    def load():
        while not stop.is_set():
            number = next(numbers)
            # A killed node may cut an answer short.
            with suppress(HTTPException, OSError):
                answers.append(ask(nodes.port, "shop", "/config/v")[0])
                for acknowledged, target, body, done in [
                    (keys, f"/set/{number}", "v", "set"),
                    (rows, "/script", f"INSERT INTO t VALUES ({number})", "ran"),
                ]:
                    answers.append(answer := ask(nodes.port, "shop", target, body))
                    acknowledged.extend([number] if answer == (200, done) else [])

    def await_writes():
        goal = max(len(keys), len(rows)) + 20
        eventually(lambda: min(len(keys), len(rows)) > goal, lambda: f"no writes: {answers[-5:]}")

    def change(node, *words, version, among):
        assert node.command(*words).count(": serving") == len(among)
        assert everywhere(among, "shop", "/config/v") == [(200, version)] * len(among)
        await_writes()

    with fleet(tmp_path) as nodes, ThreadPoolExecutor() as pool:
        one, two, three = nodes.nodes
        one.command("deploy", app("shop", 1))
        assert ask(nodes.port, "shop", "/script", "CREATE TABLE t (v INTEGER)") == (200, "ran")
        loads = [pool.submit(load) for _ in range(4)]
        try:
            change(two, "deploy", app("shop", 2), version="2", among=[one, two, three])
            change(three, "rollback", "shop", version="1", among=[one, two, three])
            assert set(answers) == {200, (200, "set"), (200, "ran")}

            three.process.kill()
            change(one, "deploy", app("shop", 3), version="3", among=[one, two])

            # This node is deaf while the fleet changes, and its notification dies with the database.
            two.process.send_signal(signal.SIGSTOP)
            assert one.command("deploy", app("shop", 4)).count(": serving") == 1
            nodes.database.crash()
            two.process.send_signal(signal.SIGCONT)
            assert everywhere([one, two], "shop", "/config/v") == [(200, "4"), (200, "3")]
            assert everywhere([one, two], "shop", "/get/0") == [(200, "Error::Unavailable")] * 2
            assert "shop" in one.command("apps")
            with pytest.raises(subprocess.CalledProcessError):
                one.command("deploy", app("shop", "refused"))
            nodes.database.start()
            eventually(lambda: ask(two.http_port, "shop", "/config/v") == (200, "4"), lambda: "still behind")
            await_writes()

            new = nodes.add(http=three.http_port)
            change(new, "rollback", "shop", version="3", among=[one, two, new])
        finally:
            stop.set()
        for each in loads:
            each.result()

        assert {answer for answer in answers if isinstance(answer, int)} == {200}
        assert [ask(new.http_port, "shop", f"/get/{key}") for key in keys] == [(200, "v")] * len(keys)
        stored = ask(new.http_port, "shop", "/sql", "SELECT v FROM t")[1].split(";")
        assert {f"[Integer({number})]" for number in rows} <= set(stored)
        histories = [json.loads(node.command("apps", "--json"))[0]["versions"] for node in (one, two, new)]
        assert histories == [histories[0]] * 3
        assert [version["status"] for version in histories[0]] == ["retired", "rejected", "live", "rejected"]


def test_what_one_node_is_told_the_next_knows_at_once(steady, app):
    one, two, three = steady.nodes
    assert len({node.ca.read_text() for node in steady.nodes}) == 1
    assert len(one.command("nodes").splitlines()) == 4
    one.command("deploy", app("notes"))
    for number in range(30):
        writer, reader = steady.nodes[number % 3].http_port, steady.nodes[(number + 1) % 3].http_port
        ask(writer, "notes", "/set/k", str(number))
        assert ask(reader, "notes", "/get/k") == (200, str(number))

    subprocess.run(
        [BINARY, "secrets", "set", "notes", "key", "--state", two.state], input=b"s3cret", check=True
    )
    assert everywhere(steady.nodes, "notes", "/secret/key") == [(200, "s3cret")] * 3
    three.command("remove", "notes", "--purge")
    one.command("deploy", app("notes"))
    for target in "/secret/key", "/get/k":
        assert everywhere(steady.nodes, "notes", target) == [(200, "none")] * 3

    two.command("deploy", app("blog"), "--tenant", "acme")
    assert everywhere(steady.nodes, "blog.acme", "/config/v") == [(200, "1")] * 3
    three.command("tenants", "remove", "acme")
    assert all("acme" not in node.command("apps") + node.command("tenants", "list") for node in steady.nodes)


def test_of_two_apps_that_want_one_host_at_once_all_nodes_serve_the_same(steady, app):
    folders = [app(f"rival{number}", number, 'hosts = ["prize.localhost"]') for number in range(3)]
    deploys = [
        subprocess.Popen([BINARY, "deploy", folder, "--state", node.state])
        for folder, node in zip(folders, steady.nodes, strict=True)
    ]
    (winner,) = [number for number, deploy in enumerate(deploys) if deploy.wait() == 0]
    assert everywhere(steady.nodes, "prize", "/config/v") == [(200, str(winner))] * 3


def test_messages_of_64_kib_reach_every_node_in_one_order(steady, app):
    steady.nodes[0].command("deploy", app("room", guest="live"))
    sent = [f"{number:03}" + "x" * (65536 - 3) for number in range(30)]
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        sockets = []
        for node in steady.nodes:
            tcp = socket.create_connection((LOOPBACK, node.http_port))
            sockets.append(
                stack.enter_context(connect("ws://room.localhost/socket", sock=tcp, max_queue=None))
            )
            sockets[-1].send("!join news")
            assert sockets[-1].recv(PATIENCE_SECONDS) == "joined"
        assert set(pool.map(lambda text: ask(steady.port, "room", "/publish/news", text), sent)) == {
            (200, "1")
        }
        heard = [[each.recv(PATIENCE_SECONDS) for _ in sent] for each in sockets]
    assert heard == [heard[0]] * 3
    assert sorted(heard[0]) == sent


@pytest.mark.filterwarnings("ignore:resources/subscribe is removed")
def test_a_rate_limit_and_a_session_hold_behind_the_balancer(steady, app, todo_app, no_proxy, tmp_path):
    limited = 'layers = [{ use = "rate-limit", limit = 9, per = "1h" }]'
    steady.nodes[0].command("deploy", app("scarce", more=limited))
    assert [ask(steady.port, "scarce", "/config/v")[0] for _ in range(15)] == [200] * 9 + [429] * 6

    manifest = 'mount = "/todo"\n' + (todo_app / "hostler.toml").read_text()
    steady.nodes[1].command("deploy", write_app(tmp_path / "todo", manifest, todo_app / "todo.wasm"))
    send, heard = anyio.create_memory_object_stream(100)

    async def on_message(message):
        if getattr(message, "method", None) == "notifications/resources/updated":
            send.send_nowait(message)

    async def converse():
        url = f"http://{LOOPBACK}:{steady.port}/todo/mcp"
        with anyio.fail_after(PATIENCE_SECONDS), send, heard:
            async with Client(url, mode="legacy", message_handler=on_message) as client:
                await client.subscribe_resource("todo://open")
                for number in range(6):
                    assert not (await client.call_tool("add_todo", {"title": f"job {number}"})).is_error
                    await heard.receive()
                assert (await client.read_resource("todo://open")).contents[0].text.count("job") == 6

    with start_blocking_portal() as portal:
        portal.call(converse)


@pytest.mark.timeout(600)
def test_500_apps_with_sql_fit_the_default_limit_on_connections(tmp_path):
    wasm, names = build_guest("errand"), [f"app{number}" for number in range(500)]

    def deploy(number):
        node, name = nodes.nodes[number % 3], names[number]
        node.command("deploy", shutil.copy(wasm, tmp_path / f"{name}.wasm"))
        return ask(
            node.http_port, name, "/script", f"CREATE TABLE t (v TEXT); INSERT INTO t VALUES ('{name}')"
        )

    with fleet(tmp_path) as nodes:
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(deploy, range(500))) == [(200, "ran")] * 500
        with ThreadPoolExecutor(120) as pool:
            read = pool.map(lambda name: ask(nodes.port, name, "/sql", "SELECT v FROM t"), names)
            assert list(read) == [(200, f'[Text("{name}")];') for name in names]
        limit = ask(nodes.port, names[0], "/sql", "SELECT current_setting('max_connections')")
        assert limit == (200, '[Text("100")];')
        assert "FATAL" not in nodes.database.log()


def test_a_certificate_is_ordered_once_and_served_by_all(tmp_path, app):
    with pebble(tmp_path) as ca, fleet(tmp_path, ca.config(), http=ca.http_port) as nodes:
        nodes.nodes[2].command("deploy", app("shop", more='hosts = ["shop.test"]'))
        nodes.add()
        assert len({ca.await_certificate(node, "shop.test") for node in nodes.nodes}) == 1
        time.sleep(2)
        assert ca.orders() == 1


def test_a_single_node_moves_and_a_new_binary_starts_without_compiling(tmp_path, todo_app, capfd):
    with postgres() as database, ExitStack() as stack:
        with serve(tmp_path, todo_app) as single:
            url = single.url("/todos")
            subprocess.run(["curl", "-fsS", "--noproxy", "*", "--json", '{"title":"Move"}', url], check=True)
            with pytest.raises(subprocess.CalledProcessError):
                single.command("move", "--database", database.url)
            assert "another server is using" in capfd.readouterr().err
            shutil.rmtree(single.state / "cache")
            assert single.command("precompile") == "1 of 1 apps are compiled\n"
        assert "compiled" in capfd.readouterr().err
        with serve(tmp_path, todo_app):
            assert "compiled" not in capfd.readouterr().err

        assert "moved 1 apps" in single.command("move", "--database", database.url)
        node = Fleet(tmp_path, database, "", stack).add()
        assert json.loads(ask(node.http_port, "todo", "/todos")[1]) == [
            {"id": 1, "title": "Move", "done": False}
        ]
        assert node.ca.read_text() == single.ca.read_text()
