"""Autobahn fails no case against the chat example's echo."""

import os
from collections import Counter
from contextlib import nullcontext

import pytest

from harness.autobahn import judge
from harness.examples import CHAT
from harness.relay import relay

# Sections 9 (sizes and speed), 12 and 13 (deflate) take many minutes, so a few cases stand for each.
QUICK = [f"{section}.*" for section in [1, 2, 3, 4, 5, 6, 7, 10]]
QUICK += ["9.1.2", "9.2.2", "9.3.5", "9.4.5", "12.1.3", "12.2.1", "13.3.1", "13.7.1"]
ASKED = os.environ.get("AUTOBAHN_CASES", "").split()

# Any other verdict is a failure of some kind, or says that an extension was not agreed.
PASSES = {"OK", "NON-STRICT", "INFORMATIONAL"}


@pytest.mark.timeout(0 if ASKED else 300)
@pytest.mark.parametrize("protocol", ["http/1.1", "h2", "h3"])
def test_no_case_fails(chat, protocol, tmp_path):
    with nullcontext(chat.http_port) if protocol == "http/1.1" else relay(chat, protocol, CHAT) as port:
        verdicts = judge(port, ASKED or QUICK, tmp_path)
    print(f"{dict(Counter(verdicts.values()))}; the report is {tmp_path}/index.html")
    assert {case: pair for case, pair in verdicts.items() if not PASSES.issuperset(pair)} == {}
