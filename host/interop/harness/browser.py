"""Chromium, making requests with `fetch` from a page of the app's own origin."""

import atexit
import base64
import os
import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from playwright.sync_api import Page, Playwright, expect, sync_playwright

from harness.client import Answer, Client, Protocol, Request
from harness.server import LOOPBACK, PATIENCE_SECONDS, Server

expect.set_options(timeout=PATIENCE_SECONDS * 1000)

BLOCKED = "Content Security Policy"

FETCH = """async ({ url, method, headers, body, patience }) => {
    const timing = new Promise(resolve => new PerformanceObserver((list, observer) => {
        const [entry] = list.getEntriesByName(url);
        if (entry) { observer.disconnect(); resolve(entry); }
    }).observe({ type: "resource" }));
    const bytes = body === null ? null : Uint8Array.fromBase64(body);
    const signal = AbortSignal.timeout(patience);
    const response = await fetch(url, { method, headers, body: bytes, cache: "no-store", signal });
    const received = await response.bytes();
    return [(await timing).nextHopProtocol, response.status, [...response.headers], received.toBase64()];
}"""


class Chromium(Client):
    """Speaks HTTP/3 only to `hosts`. With `forced` off, it has to learn of HTTP/3 from Alt-Svc."""

    def __init__(self, server: Server, protocol: Protocol, hosts: Iterable[str], forced: bool = True) -> None:
        super().__init__(server, protocol)
        executable = shutil.which("chromium")
        assert executable, "chromium is not on PATH; host/interop/run installs it"
        # QUIC accepts a private CA only for a host in this list. Naming another port grants that and no more.
        port = server.https_port if forced else server.http_port
        protocol_flags = {
            "http/1.1": ["--disable-quic", "--disable-http2"],
            "h2": ["--disable-quic"],
            "h3": [
                "--enable-quic",
                "--enable-features=EnableWebsocketsOverHttp3",
                "--origin-to-force-quic-on=" + ",".join(f"{host}:{port}" for host in hosts),
            ],
        }
        flags = [
            *protocol_flags[protocol],
            f"--ignore-certificate-errors-spki-list={server.key_hash()}",
            f"--host-resolver-rules=MAP *.localhost {LOOPBACK}, MAP * ~NOTFOUND",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-gpu",
        ]
        # Chromium refuses to start its sandbox as root.
        sandbox = os.geteuid() != 0
        self._browser = _driver().chromium.launch(
            executable_path=executable, args=flags, chromium_sandbox=sandbox
        )
        self._pages: dict[str, Page] = {}
        #: What the pages have thrown, and what their Content-Security-Policy has blocked.
        self.faults: list[str] = []
        #: The URL of each request that the pages and their workers have begun.
        self.requested: list[str] = []

    def visit(self, host: str, target: str = "/") -> Page:
        """A page with connections of its own, as another user's would have."""
        page = self._browser.new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", lambda error: self.faults.append(error.message))
        page.on("console", lambda line: self.faults.extend([line.text] if BLOCKED in line.text else []))
        page.context.on("request", lambda request: self.requested.append(request.url))
        page.goto(self.url(host, target))
        return page

    def exchange(self, request: Request) -> Answer:
        if request.host not in self._pages:
            self._pages[request.host] = self.visit(request.host)
        arguments = {
            "url": self.url(request.host, request.target),
            "method": request.method,
            "headers": dict(request.headers),
            "body": None if request.body is None else base64.b64encode(request.body).decode(),
            "patience": PATIENCE_SECONDS * 1000,
        }
        protocol, status, headers, body = self._pages[request.host].evaluate(FETCH, arguments)
        return Answer(protocol, status, dict(headers), base64.b64decode(body))

    def close(self) -> None:
        self._browser.close()


def photograph(page: Page, name: str) -> None:
    """Saves the page, light and dark, in the folder that SCREENSHOTS names, if it is set."""
    if folder := os.environ.get("SCREENSHOTS"):
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder, f"{name}-{scheme}.png"), full_page=True)


@cache
def _driver() -> Playwright:
    """A thread can run only one Playwright, so the browsers share it."""
    driver = sync_playwright().start()
    atexit.register(driver.stop)
    return driver
