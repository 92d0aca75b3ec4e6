"""The chat example in Chromium."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from harness.browser import Chromium
from harness.examples import CHAT

NAMES = {"http/1.1": "HTTP/1.1", "h2": "HTTP/2", "h3": "HTTP/3"}


def enter(browser, name, transport):
    page = browser.visit(CHAT, f"/?name={name}&via={transport.lower()}")
    expect(page.get_by_role("status")).to_have_text(f"{name} · {transport} over {NAMES[browser.protocol]}")
    return page


def say(page, text, room):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()
    for listener in room:
        expect(listener.locator(".say").last).to_contain_text(text)


@pytest.mark.parametrize("protocol", NAMES)
def test_every_transport_shares_the_room_and_outlasts_a_deploy(chat, chat_app, protocol):
    transports = ["WebSocket", "Events", *(["WebTransport"] if protocol == "h3" else [])]
    with closing(Chromium(chat, protocol, [CHAT])) as browser:
        room = [enter(browser, f"{protocol}-{transport}", transport) for transport in transports]
        for number, page in enumerate(room):
            say(page, f"<b>héllo</b> {number}", room)

        manifest, edition = chat_app / "hostler.toml", f"{protocol} edition"
        manifest.write_text(re.sub(r'edition = ".*"', f'edition = "{edition}"', manifest.read_text()))
        chat.command("deploy", chat_app)
        for number, page in enumerate(room):
            say(page, f"still here {number}", room)
            expect(page.locator("footer")).to_contain_text(edition)

        # A page that had reconnected would have come in twice.
        arrivals = [f"{protocol}-{transport} came in" for transport in transports]
        expect(room[0].locator(".note", has_text="came in")).to_have_text(arrivals)


def test_a_page_that_switches_transport_leaves_and_comes_back(chat):
    with closing(Chromium(chat, "h3", [CHAT])) as browser:
        watcher, page = enter(browser, "Watcher", "WebSocket"), enter(browser, "Rover", "WebSocket")
        for count, transport in enumerate(["WebTransport", "Events", "WebSocket"], 1):
            page.get_by_role("button", name=transport).click()
            expect(page.get_by_role("status")).to_contain_text(transport)
            say(page, f"now by {transport}", [watcher, page])
            expect(watcher.get_by_text("Rover left")).to_have_count(count)
