"""`hostler push` and `hostler deploy oci://…`, against docker-registry and oras."""

import json
import shutil
import socket

import pytest

from harness.client import Request
from harness.commands import Curl
from harness.registry import PASSWORD, TITLE, USER, Caller, certify, digest, run_registry
from harness.server import LOOPBACK, ROOT, build_example, serve, write_app

STATIC = 'name = "{}"\nroutes = [{{ path = "/{{*file}}", static = "public" }}]\n'


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with run_registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="module")
def wasm():
    built = ROOT / "examples/bench/bench.wasm"
    return built if built.exists() else build_example("bench") / built.name


@pytest.fixture
def caller(tmp_path):
    return Caller(tmp_path)


@pytest.fixture
def deploy(server):
    return "deploy", "--state", server.state


@pytest.fixture
def pages(tmp_path):
    """An app with no component, and a page that no other test has."""
    app = write_app(tmp_path / "pages", STATIC.format("pages"))
    (app / "public").mkdir()
    (app / "public/index.html").write_text(str(tmp_path))
    return app


def get(server, app, target="/"):
    answer = Curl(server, "http/1.1", tls=False).fetch(Request(f"{app}.localhost", target))
    assert answer.status == 200, answer
    return answer.body


def files(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_an_app_makes_the_round_trip_by_tag_and_by_digest(registry, server, caller, deploy, wasm):
    manifest = """
        name = "shop"
        components.api.wasm = "bench.wasm"
        routes = [{ path = "/", handler = "api" }, { path = "/assets/{*file}", static = "assets" }]
    """
    app, tag = write_app(caller.folder / "shop", manifest, wasm), registry.reference("acme/shop:1")
    assets = {"a.txt": b"same", "deep/b.txt": b"same", "empty": b"", "ü ß.bin": bytes(range(256)) * 1000}
    (app / "assets/deep").mkdir(parents=True)
    for path, content in assets.items():
        (app / "assets" / path).write_bytes(content)
    first = caller.hostler("push", app, tag)
    copy = shutil.copytree(app, caller.folder / "copy", copy_function=shutil.copy)
    assert caller.hostler("push", copy, tag) == first
    assert registry.document(first)["layers"][0]["annotations"] == {TITLE: "bench.wasm"}
    caller.oras("pull", first, "--output", "pulled")
    assert files(caller.folder / "pulled") == files(app)

    (app / "assets/a.txt").write_text("changed")
    second = caller.hostler("push", app, tag)
    assert f"pulled {second}" in caller.hostler(*deploy, tag)
    assert get(server, "shop", "/assets/a.txt") == b"changed"

    caller.hostler(*deploy, first)
    assert get(server, "shop") == b'{"ok":true}'
    for path, content in assets.items():
        assert get(server, "shop", "/assets/" + path.replace("ü ß", "%C3%BC%20%C3%9F")) == content
    assert "at 10%" in caller.hostler(*deploy, second, "--canary", "10")


def test_a_bare_component_has_the_standard_layout(registry, caller, wasm):
    pushed = caller.hostler("push", wasm, registry.reference("standard"))
    manifest = registry.document(pushed)
    [layer] = manifest["layers"]
    assert (layer["mediaType"], layer["digest"]) == ("application/wasm", digest(wasm.read_bytes()))
    assert manifest["config"]["mediaType"] == "application/vnd.wasm.config.v0+json"
    config = registry.document(manifest["config"]["digest"])
    assert (config["architecture"], config["os"]) == ("wasm", "wasip2")
    assert config["layerDigests"] == [layer["digest"]]
    assert any(name.startswith("hostler:http/handler@") for name in config["component"]["exports"])
    assert config["component"]["imports"]
    caller.oras("pull", registry.reference("standard:latest"))
    assert (caller.folder / wasm.name).read_bytes() == wasm.read_bytes()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("new", ":application/wasm"),
        ("old", ":application/vnd.module.wasm.content.layer.v1+wasm"),
        ("tar", ""),
    ],
)
def test_a_component_pushed_by_oras_deploys(registry, server, caller, deploy, wasm, name, kind):
    shutil.copy(wasm, caller.folder)
    reference = registry.reference(f"acme/by_{name}:1")
    caller.oras("push", reference, wasm.name + kind)
    caller.hostler(*deploy, reference)
    assert get(server, f"by-{name}") == b'{"ok":true}'


def test_the_app_is_this_folder_by_default_and_a_proxy_is_not_asked_for_loopback(registry, pages):
    with socket.create_server((LOOPBACK, 0)) as listener:
        proxy = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        Caller(pages).hostler("push", registry.reference("here"), ALL_PROXY=proxy, NO_PROXY="", no_proxy="")


def test_a_login_comes_from_dockers_file_or_its_helper(tmp_path_factory, server, caller, deploy, pages):
    with run_registry(tmp_path_factory.mktemp("private"), login=True) as registry:
        reference = registry.reference("pages:1")
        commands = [("push", pages, reference), (*deploy, reference)]
        assert all("needs a login" in caller.refusal(*command) for command in commands)
        caller.log_in(registry.host, "hunter2")
        for refusal in (caller.refusal(*command) for command in commands):
            assert f'refuses the login of "{USER}"' in refusal
            assert "hunter2" not in refusal
        caller.log_in(registry.host, encoding="utf-16")
        assert "not UTF-8" in caller.refusal(*deploy, reference)
        caller.config.write_text('{"auths":')
        assert "line 1" in caller.refusal(*deploy, reference)

        caller.log_in(registry.host, encoding="utf-8-sig")
        for command in commands:
            caller.hostler(*command)
        assert get(server, "pages") == (pages / "public/index.html").read_bytes()

        caller.config.write_text('{"credsStore": "tests"}')
        assert "helper" in caller.refusal(*deploy, reference)
        helper = caller.folder / "docker-credential-tests"
        helper.write_text("#!/bin/sh\nread host\necho credentials not found in native keychain\nexit 1")
        helper.chmod(0o700)
        assert "needs a login" in caller.refusal(*deploy, reference)
        helper.write_text(
            f"#!/bin/sh\nread host\necho '{json.dumps({'Username': USER, 'Secret': PASSWORD})}'"
        )
        assert "acme" in caller.hostler(*deploy, reference, "--tenant", "acme")

        # Nothing of that login stays with the server.
        stranger = Caller(tmp_path_factory.mktemp("stranger"))
        assert "needs a login" in stranger.refusal(*deploy, reference, "--tenant", "acme")


def test_a_private_ca_must_be_named(tmp_path_factory, caller, deploy, pages):
    ca = certify(tmp_path_factory.mktemp("tls"))
    with run_registry(ca.parent, tls=True) as registry:
        assert "SSL_CERT_FILE" in caller.refusal("push", pages, registry.reference("pages"))
        pushed = caller.hostler("push", pages, registry.reference("pages"), SSL_CERT_FILE=str(ca))
        caller.hostler(*deploy, pushed, SSL_CERT_FILE=str(ca))


@pytest.mark.parametrize(("tamper", "what"), [(bytes.upper, "digest"), (lambda page: page * 2, "size")])
def test_a_tampered_blob_is_refused(registry, caller, deploy, pages, tamper, what):
    pushed = caller.hostler("push", pages, registry.reference("blob"))
    page = (pages / "public/index.html").read_bytes()
    registry.file(digest(page)).write_bytes(tamper(page))
    assert f"{digest(page)} does not match its {what}" in caller.refusal(*deploy, pushed)


def test_a_tampered_manifest_is_refused(registry, caller, deploy, pages):
    tag = registry.reference("manifest:1")
    pushed = caller.hostler("push", pages, tag)
    file = registry.file(pushed.partition("@")[2])
    file.write_text(file.read_text().replace("index.html", "other.html"))
    assert all("digest does not match" in caller.refusal(*deploy, reference) for reference in (tag, pushed))


def test_a_manifest_that_is_no_app_or_too_large_is_refused(registry, caller, deploy, pages):
    pushed = caller.hostler("push", pages, registry.reference("odd"))
    manifest = registry.document(pushed)
    toml, page = manifest["layers"]

    def refusal(**changes):
        return caller.refusal(*deploy, registry.put_manifest("odd", "odd", manifest | changes))

    def copies(count, **changes):
        return [toml, *(page | changes | {"annotations": {TITLE: f"public/{n}"}} for n in range(count))]

    image = manifest["config"] | {"mediaType": "application/vnd.oci.image.config.v1+json"}
    assert "container image" in refusal(config=image, layers=[page])
    assert "neither a component" in refusal(layers=[page])
    assert "several components" in refusal(layers=[page | {"mediaType": "application/wasm"}] * 2)
    assert "two layers" in refusal(layers=[toml, page, page])
    assert "no title" in refusal(layers=[toml, page | {"annotations": {}}])
    assert "no size" in refusal(layers=copies(1, size=-1))
    assert "its size" in refusal(layers=copies(1, size=page["size"] + 1))
    assert "256.0 MiB" in refusal(layers=copies(1, size=1 << 40))
    assert "in all" in refusal(layers=copies(5, size=255 << 20))

    content = registry.file(pushed.partition("@")[2]).read_bytes()
    entry = {"mediaType": manifest["mediaType"], "digest": digest(content), "size": len(content)}
    index = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [entry]}
    assert "is an index" in caller.refusal(*deploy, registry.put_manifest("odd", "index", index))

    Caller(pages).oras("push", registry.reference("odd:folder"), "hostler.toml", "public")
    assert "archive" in caller.refusal(*deploy, registry.reference("odd:folder"))


def test_a_url_in_a_manifest_is_not_followed(registry, caller, deploy, pages):
    manifest = registry.document(caller.hostler("push", pages, registry.reference("urls")))
    with socket.create_server((LOOPBACK, 0)) as listener:
        page = manifest["layers"][1]
        page["urls"] = [f"http://{LOOPBACK}:{listener.getsockname()[1]}/"]
        reference = registry.put_manifest("urls", "1", manifest)
        registry.file(page["digest"]).unlink()
        assert "lacks one of its layers" in caller.refusal(*deploy, reference)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_title_is_never_a_path_on_disk(registry, caller, deploy, pages):
    manifest = registry.document(caller.hostler("push", pages, registry.reference("titles")))
    target = caller.folder / "written"
    manifest["layers"].append(manifest["layers"][1] | {"annotations": {TITLE: str(target)}})
    caller.hostler(*deploy, registry.put_manifest("titles", "1", manifest))
    assert not target.exists()


def test_a_wrong_reference_says_what_is_wrong(registry, caller, deploy, pages):
    assert "does not exist" in caller.refusal(*deploy, registry.reference("absent:1"))
    assert "lower case" in caller.refusal(*deploy, registry.reference("Shop"))
    assert "begin with oci://" in caller.refusal("push", pages, f"{registry.host}/pages")
    assert "to a digest" in caller.refusal("push", pages, registry.reference(f"pages@{digest(b'')}"))


def test_a_registry_that_is_down_or_silent_is_given_up_on(caller, deploy):
    with socket.socket() as listener:
        listener.bind((LOOPBACK, 0))
        reference = f"oci://{LOOPBACK}:{listener.getsockname()[1]}/shop"
        assert "Connection refused" in caller.refusal(*deploy, reference)
        listener.listen()
        assert "did not answer for 10s" in caller.refusal(*deploy, reference)
