"""The `bearer` and `introspect` layers against npm's oidc-provider."""

import base64
import json
import re
from contextlib import closing

import pytest

from harness.client import Request
from harness.commands import Curl
from harness.issuer import AUDIENCE, CLIENT_ID, CLIENT_SECRET, Issuer
from harness.server import eventually, serve, write_app

# Each route is named for the form of token that it takes.
MANIFEST = """
name = "api"

[components.probe]
wasm = "probe.wasm"

[[routes]]
path = "/jwt"
handler = "probe"
scopes = ["read"]
layers = [{{ use = "bearer", issuer = "{url}", refetch = "10ms", leeway = "1s", {common} }}]

[[routes]]
path = "/opaque"
handler = "probe"
scopes = ["read"]
layers = [{{ use = "introspect", url = "{url}/token/introspection", {client}, {common} }}]
"""

either_form = pytest.mark.parametrize("form", ["jwt", "opaque"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("oidc")) as server:
        yield server


@pytest.fixture
def issuer():
    with closing(Issuer()) as issuer:
        yield issuer


@pytest.fixture
def cache():
    """Longer than any test, unless the test sets another."""
    return "5m"


@pytest.fixture
def ask(server, issuer, cache, probe_wasm, tmp_path):
    """Sends a token to a new version, which remembers no keys or verdicts."""
    manifest = MANIFEST.format(
        url=issuer.url,
        client=f'client_id = "{CLIENT_ID}", client_secret = "{CLIENT_SECRET}"',
        common=f'audience = "{AUDIENCE}", cache = "{cache}"',
    )
    server.command("deploy", write_app(tmp_path, manifest, probe_wasm))
    return lambda form, token: Curl(server, "h2").fetch(
        Request("api.localhost", f"/{form}", headers={"authorization": f"Bearer {token}"})
    )


def claims(answer):
    assert answer.status == 200, answer
    return json.loads(re.search(r"(?m)^header:hostler-claims=(.*)", answer.body.decode())[1])


def refusal(answer):
    assert answer.status == 401, answer
    pattern = 'Bearer error="invalid_token", error_description="(.*)"'
    return re.fullmatch(pattern, answer.headers["www-authenticate"])[1]


def await_status(status, send):
    eventually(lambda: send().status == status, lambda: f"not {status}: {send()}")
    return send()


@either_form
def test_a_guest_gets_the_claims_of_a_token_with_its_audience_and_scope(ask, issuer, form):
    expected = {"iss": issuer.url, "aud": AUDIENCE, "client_id": CLIENT_ID, "scope": "read"}
    assert claims(ask(form, issuer.token(form))).items() >= expected.items()
    assert (
        refusal(ask(form, issuer.token(form, audience="urn:example:other"))) == "it is for another audience"
    )
    assert ask(form, issuer.token(form, scope="write")).status == 403


def test_tokens_pass_through_rotations_until_their_key_is_withdrawn(ask, issuer):
    old_key, old = "RS256.first", issuer.token("jwt")
    assert ask("jwt", old).status == 200
    for key in ["RS256.second", "ES256.third", "EdDSA.fourth", "PS256.fifth"]:
        issuer.publish(key, old_key)
        new = issuer.token("jwt")
        assert json.loads(base64.urlsafe_b64decode(new.split(".")[0] + "=="))["kid"] == key
        assert [ask("jwt", token).status for token in (old, new, old)] == [200, 200, 200], key
        withdrawn, old_key, old = old, key, new

    issuer.publish("RS256.last")
    assert ask("jwt", issuer.token("jwt")).status == 200
    assert {refusal(ask("jwt", token)) for token in (withdrawn, old)} == {"the issuer has no such key"}


@pytest.mark.parametrize(("form", "why"), [("jwt", "it has expired"), ("opaque", "it is not active")])
def test_a_remembered_token_still_expires(ask, issuer, form, why):
    # Loads the guest and the keys, so that the short life is not spent on them.
    assert ask(form, issuer.token(form)).status == 200
    token = issuer.token(form, seconds=3)
    assert ask(form, token).status == 200
    assert refusal(await_status(401, lambda: ask(form, token))) == why


def test_another_issuers_token_fails_though_the_key_is_the_same(ask, issuer):
    issuer.publish("RS256.first", name="https://other.example")
    token = issuer.token("jwt")
    issuer.publish("RS256.first")
    assert refusal(ask("jwt", token)) == "it is from another issuer"


def test_a_token_fails_without_its_own_signature(ask, issuer):
    token = issuer.token("jwt")
    assert ask("jwt", token).status == 200
    header, payload, signature = token.split(".")
    none = base64.urlsafe_b64encode(b'{"alg":"none","kid":"RS256.first"}').decode().rstrip("=")
    for unsigned in [f"{none}.{payload}.", f"{none}.{payload}.{signature}"]:
        assert refusal(ask("jwt", unsigned)) == "it is not a signed JWT"
    other = issuer.token("jwt", scope="read write").split(".")[1]
    assert refusal(ask("jwt", f"{header}.{other}.{signature}")) == "its signature is wrong"


@pytest.mark.parametrize("cache", ["1s"])
def test_a_revoked_token_fails_once_its_verdict_lapses(ask, issuer):
    revoked, kept = issuer.token("opaque"), issuer.token("opaque")
    assert ask("opaque", revoked).status == 200
    issuer.revoke(revoked)
    assert refusal(await_status(401, lambda: ask("opaque", revoked))) == "it is not active"
    assert ask("opaque", kept).status == 200


@either_form
@pytest.mark.parametrize("cache", ["1s"])
def test_nothing_passes_for_long_while_the_issuer_is_down(server, ask, issuer, form):
    seen, unseen = issuer.token(form), issuer.token(form)
    assert ask(form, seen).status == 200
    issuer.close()
    await_status(503, lambda: ask(form, seen))
    assert ask(form, unseen).status == 503
    server.await_log("api", f"a token cannot be checked: {issuer.url}")
