"""The site example in Chromium."""

import hashlib
import random
from contextlib import closing

import pytest
from playwright.sync_api import expect

from harness.browser import Chromium, photograph
from harness.client import Request
from harness.commands import Curl
from harness.examples import MIB, SITE


def log_in(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_role("button", name="Log in").click()
    expect(page.locator("#who")).to_have_text(name)


def upload(page, files):
    chosen = [
        {"name": name, "mimeType": "application/octet-stream", "buffer": data} for name, data in files.items()
    ]
    page.get_by_label("Files").set_input_files(chosen)
    page.get_by_role("button", name="Upload").click()


@pytest.mark.parametrize("protocol", ["http/1.1", "h2", "h3"])
def test_a_visitor_logs_in_uploads_and_logs_out(site, protocol):
    name = "<i>démo</i> visitor"
    files = {"noise.bin": random.Random(7).randbytes(3 * MIB), "<b>noté.txt": b"hello\n", "empty": b""}
    with closing(Chromium(site, protocol, [SITE])) as browser:
        page = browser.visit(SITE)
        assert page.evaluate("performance.getEntriesByType('navigation')[0].nextHopProtocol") == protocol
        expect(page.get_by_label("Name")).to_be_visible()
        photograph(page, "site-login")
        log_in(page, name)
        page.reload()
        expect(page.locator("#who")).to_have_text(name)
        assert (len(page.context.cookies()), page.evaluate("document.cookie")) == (1, "")

        upload(page, files)
        receipts = [
            f"{file}{len(data):,} bytes{hashlib.sha256(data).hexdigest()}" for file, data in files.items()
        ]
        expect(page.get_by_role("listitem")).to_have_text(receipts)
        photograph(page, "site-upload")

        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Name")).to_be_visible()
        assert page.context.cookies() == []
        assert browser.faults == []


def test_the_page_says_why_an_upload_is_refused(site):
    with closing(Chromium(site, "h2", [SITE])) as browser:
        page = browser.visit(SITE)
        log_in(page, "visitor")
        upload(page, {"large": bytes(11 * MIB)})
        expect(page.get_by_role("alert")).to_contain_text("too much")
        page.context.clear_cookies()
        upload(page, {"small": b"a"})
        expect(page.get_by_role("alert")).to_contain_text("Log in again")
        expect(page.get_by_label("Name")).to_be_visible()


def test_its_layers_probes_and_metrics_are_on(site):
    client = Curl(site, "h2")
    script = client.fetch(Request(SITE, "/site.js", headers={"accept-encoding": "br"}))
    assert script.headers["content-encoding"] == "br"
    assert script.headers["content-security-policy"].startswith("default-src 'self'")
    assert script.headers["x-request-id"]
    assert [client.fetch(Request(SITE, path)).status for path in ("/", "/livez", "/readyz")] == [200] * 3
    login = Request(SITE, "/session", "POST", {"content-type": "application/json"}, b'{"name":"visitor"}')
    assert client.fetch(login).status == 200
    assert b"\napp_logins_total{" in client.fetch(Request(SITE, "/metrics")).body
