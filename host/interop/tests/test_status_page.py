"""The admin listener's status page in Chromium."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import cycle, takewhile
from threading import Event

import pytest
from playwright.sync_api import expect

from harness.browser import Chromium, photograph
from harness.client import Request
from harness.commands import Curl
from harness.examples import SITE
from harness.server import serve, write_app

MANIFEST = """
name = "shop"
layers = [{ use = "access-log" }]
routes = [{ path = "/{*rest}", handler = "probe" }]

[components.probe]
wasm = "probe.wasm"
"""
MARKUP = "<img src=x>"


@pytest.fixture(scope="module")
def server(tmp_path_factory, site_app, probe_wasm):
    """The operator has `site` and `shop`, and the tenant acme has a `shop` with a canary."""
    shop = write_app(tmp_path_factory.mktemp("app"), MANIFEST, probe_wasm)
    with serve(tmp_path_factory.mktemp("status"), site_app, shop) as server:
        server.command("tenants", "set", "acme")
        for flags in ([], [], ["--canary", "10"]):
            server.command("deploy", shop, "--tenant", "acme", *flags)
        yield server


@pytest.fixture
def page(server):
    with closing(Chromium(server.admin, "h2", [])) as browser:
        yield browser.visit("admin.localhost")
        assert browser.faults == []


def enter(page, token):
    page.get_by_label("Admin token").fill(token)
    page.get_by_role("button", name="Show status").click()


@contextmanager
def traffic(server, *requests):
    stop, client = Event(), Curl(server, "h2")
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(
            list, map(client.fetch, takewhile(lambda _: not stop.is_set(), cycle(requests)))
        )
        try:
            yield
        finally:
            stop.set()
        sending.result()


def test_it_shows_versions_live_figures_and_logs(server, page):
    enter(page, server.token("figures"))
    expect(page.get_by_role("heading", level=2)).to_have_text(["acme/shop", "shop", "site"])
    acme, shop, site = (
        page.get_by_role("article", name=name, exact=True) for name in ("acme/shop", "shop", "site")
    )
    expect(acme.get_by_label("Versions").locator("li")).to_have_text(
        ["v3 canary 10%", "v2 live", "v1 retired"]
    )

    # Two in three requests fail at once, and the third is in the bucket from 100 to 250 ms.
    failure = Request("shop.localhost", "/status/500", headers={"user-agent": MARKUP})
    with traffic(server, Request("shop.localhost", "/sleep/110"), failure, failure, Request(SITE)):
        expect(shop.locator("output.p99")).to_have_text(re.compile(r"^2[34]\d ms$"))
        expect(shop.locator("output.p50")).to_have_text(re.compile(r"^\d\d?(\.\d+)? ms$"))
        for figure in (
            shop.locator("output.errors"),
            shop.locator("output.rate"),
            site.locator("output.rate"),
        ):
            expect(figure).to_have_text(re.compile(r"^[1-9][\d.]*/s$"))
        expect(site.locator("output.errors")).to_have_text("0/s")
        expect(acme.locator("output")).to_have_text(["0/s", "\N{EN DASH}", "\N{EN DASH}", "0/s"])

        shop.get_by_role("button", name="Logs").click()
        expect(shop.get_by_role("log")).to_contain_text(MARKUP)
        for line in shop.locator("path").all():
            expect(line).to_have_attribute("d", re.compile(r"(L[\d.]+ [\d.]+){3}"))
        photograph(page, "status")

    # The figures are of the last second, and not of all time.
    expect(shop.locator("output")).to_have_text(["0/s", "\N{EN DASH}", "\N{EN DASH}", "0/s"])
    # The log is the tenant's, and not that of the operator's app of the same name.
    Curl(server, "h2").fetch(Request("shop.acme.localhost", "/for-acme"))
    acme.get_by_role("button", name="Logs").click()
    expect(page.get_by_role("log").locator("li", has_text="path=")).to_have_text([re.compile("/for-acme")])

    page.get_by_label("Filter by name").fill("SIT")
    expect(page.get_by_role("heading", level=2)).to_have_text(["site"])


def test_a_token_shows_only_its_tenant_until_it_is_forgotten_or_revoked(server, page):
    apps, token = page.get_by_role("heading", level=2), server.token("viewer", "--tenant", "acme")
    photograph(page, "status-token")
    enter(page, token)
    expect(apps).to_have_text(["acme/shop"])
    page.reload()
    expect(apps).to_have_text(["acme/shop"])
    page.get_by_role("button", name="Forget token").click()
    expect(apps).to_have_count(0)
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0

    enter(page, token)
    expect(apps).to_have_count(1)
    server.command("tokens", "revoke", "viewer", "--tenant", "acme")
    expect(page.locator("#state")).to_contain_text("does not accept")
    expect(apps).to_have_count(0)
    expect(page.get_by_label("Admin token")).to_be_visible()
