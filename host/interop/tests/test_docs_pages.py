"""Swagger UI and Redoc of examples/todo, in Chromium."""

import json
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect

from harness.browser import Chromium, photograph
from harness.client import Request
from harness.commands import Curl
from harness.server import write_app

HOST = "docs.localhost"
STRICT = """layers = [{ use = "security-headers", csp = "default-src 'none'" }]"""
# The mount, and what is added to its manifest.
SETTINGS = {"plain": ("", ""), "strict": ("", STRICT), "mounted": ("/v1/team", 'mount = "/v1/team"')}
SUMMARIES = ["List the todos", "Add a todo", "Read a todo", "Replace a todo", "Delete a todo"]


@pytest.fixture(scope="module", params=SETTINGS)
def setting(request, todo, todo_app, tmp_path_factory):
    """Its name, and the app's mount."""
    mount, lines = SETTINGS[request.param]
    manifest = (todo_app / "hostler.toml").read_text().replace("build = ", "# ")
    manifest = f'hosts = ["{HOST}"]\n{lines}\n{manifest}'
    todo.command("deploy", write_app(tmp_path_factory.mktemp("app"), manifest, todo_app / "todo.wasm"))
    return request.param, mount


@contextmanager
def self_contained(server, mount, path):
    """A page that must ask for nothing outside its app, and throw nothing."""
    with closing(Chromium(server, "h2", [HOST])) as browser:
        yield browser.visit(HOST, mount + path)
        own = browser.url(HOST, f"{mount}/")
        assert browser.url(HOST, f"{mount}{path}?openapi") in browser.requested
        assert [url for url in browser.requested if not url.startswith((own, "blob:", "data:"))] == []
        assert browser.faults == []


def test_swagger_ui_adds_a_todo(todo, setting):
    name, mount = setting
    with self_contained(todo, mount, "/docs") as page:
        for summary in SUMMARIES:
            expect(page.get_by_text(summary)).to_be_visible()
        expect(page.get_by_role("button", name="Authorize")).to_have_count(0)
        page.get_by_text("Add a todo").click()
        page.get_by_role("button", name="Try it out").click()
        body = page.locator("textarea")
        expect(body).to_contain_text("Feed the horses")
        body.fill(json.dumps({"title": f"Groom the {name} horse"}))
        page.get_by_role("button", name="Execute").click()
        answer = page.locator(".live-responses-table .response")
        expect(answer.locator(".response-col_status")).to_have_text("201")
        expect(answer).to_contain_text(f"Groom the {name} horse")
        photograph(page, f"swagger-ui-{name}")
    stored = json.loads(Curl(todo, "h2").fetch(Request(HOST, f"{mount}/todos")).body)
    assert stored[-1]["title"] == f"Groom the {name} horse"


def test_redoc_shows_and_finds_the_operations(todo, setting):
    name, mount = setting
    with self_contained(todo, mount, "/redoc") as page:
        for summary in SUMMARIES:
            expect(page.get_by_role("heading", name=summary)).to_be_visible()
        expect(page.get_by_text("What has to be done.").first).to_be_visible()
        photograph(page, f"redoc-{name}")
        # The search runs in a worker.
        page.get_by_label("Search").fill("Replace")
        expect(page.locator("[data-role='search:results']")).to_contain_text("Replace a todo")
