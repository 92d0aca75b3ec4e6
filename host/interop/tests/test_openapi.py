"""The OpenAPI documents, judged by openapi-spec-validator and Schemathesis."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from harness.client import Request
from harness.commands import Curl
from harness.examples import TODO
from harness.server import serve, write_app

SHOP = """
name = "shop"
hosts = ["shop.localhost"]
mount = "/v2"
api = { title = "Shop", version = "2.1" }
layers = [{ use = "rate-limit", limit = 600, per = "1m" }]
components.probe.wasm = "probe.wasm"

[[routes]]
path = "/openapi.json"
builtin = "openapi"

[[routes]]
path = "/files/{*rest}"
handler = "probe"

[[routes]]
path = "/items/{key}"
methods = ["DELETE", "PURGE"]
handler = "probe"
layers = [{ use = "session", required = true }]

[[routes]]
path = "/items/{id}"
methods = ["GET", "PUT"]
handler = "probe"
layers = [{ use = "bearer", issuer = "ISSUER", audience = "shop" }, { use = "validate" }]
scopes = ["items"]

[routes.describe]
name = "item"
tags = ["items"]
params.properties.id = { type = "integer", minimum = 1 }
query.properties.fields = { type = "array", items.type = "string" }
headers = { required = ["x-till"], properties.x-till.type = "string" }
body = "item.json"
responses = { 200.schema = "item.json", 404.description = "No such item", 5XX.type = "text/plain" }

[[routes]]
path = "/photos"
methods = ["POST"]
handler = "probe"
layers = [{ use = "bearer", issuer = "ISSUER", audience = "shop", optional = true }, { use = "validate" }]
describe = { accepts = "image/*", query = "price.json" }
"""
SCHEMAS = {
    "item.json": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"name": {"type": "string", "minLength": 1}},
        "type": "object",
        "properties": {
            "name": {"$ref": "#/$defs/name"},
            "price": {"$ref": "price.json"},
            "parts": {"type": "array", "items": {"$ref": "#"}},
        },
    },
    "price.json": {
        "$defs": {"cents": {"type": "integer", "default": 0}},
        "type": "object",
        "properties": {"cents": {"$ref": "#/$defs/cents"}},
    },
}


def valid_document(server, host, target):
    document = json.loads(Curl(server, "h2").fetch(Request(host, target)).body)
    OpenAPIV31SpecValidator(document).validate()
    return document


def test_a_components_document_is_valid(todo):
    assert set(valid_document(todo, TODO, "/openapi.json")["paths"]) == {"/todos", "/todos/{id}"}


def test_a_manifests_document_is_valid(tmp_path, probe_wasm, todo):
    # No token is sent, so any server of ours will do as the issuer.
    app = write_app(tmp_path / "app", SHOP.replace("ISSUER", todo.url("")), probe_wasm)
    for name, schema in SCHEMAS.items():
        (app / name).write_text(json.dumps(schema))
    with serve(tmp_path, app) as server:
        document = valid_document(server, "shop.localhost", "/v2/openapi.json")

    paths = document["paths"]
    assert document["servers"] == [{"url": "/v2"}]
    assert set(paths) == {"/files/{rest}", "/items/{key}", "/photos"}
    assert paths["/items/{key}"]["put"]["security"] == [{"bearer": ["items"]}]
    assert paths["/photos"]["post"]["security"] == [{}, {"bearer": []}]
    # The validator does not check that a scheme is declared.
    [[cookie]] = paths["/items/{key}"]["delete"]["security"]
    assert set(document["components"]["securitySchemes"]) == {"bearer", cookie}


@pytest.mark.usefixtures("no_proxy")
def test_schemathesis_finds_no_fault(todo, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", todo.url("/openapi.json"), "--no-color"]
    command += ["--checks", "all", "--seed", "1", "--max-examples", "100"]
    done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    # It exits with 0 after a warning too, such as that an operation never got past validation.
    assert "No issues found" in done.stdout
    assert "Tested: 5" in done.stdout
