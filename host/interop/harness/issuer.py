"""npm's oidc-provider, and a client of it that gets tokens for itself."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Literal
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from harness.server import PATIENCE_SECONDS

AUDIENCE = "urn:example:api"
# As issuer.mjs has them.
CLIENT_ID = "shop"
CLIENT_SECRET = "a secret: 100% +/="


class Issuer:
    def __init__(self) -> None:
        script = Path(__file__).with_suffix(".mjs")
        self._process = subprocess.Popen(
            ["node", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.publish("RS256.first")

    def publish(self, *keys: str, name: str | None = None) -> None:
        """The first of `keys` signs from now on. With `name`, tokens say that they are from that issuer."""
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps({"keys": keys, "name": name}), file=self._process.stdin, flush=True)
        self.url: str = self._process.stdout.readline().strip()
        assert self.url, "oidc-provider has exited"

    def token(
        self,
        form: Literal["jwt", "opaque"],
        audience: str = AUDIENCE,
        scope: str = "read",
        seconds: int = 600,
    ) -> str:
        fields = {"grant_type": "client_credentials", "resource": audience, "scope": scope}
        answer = self._post("/token", fields, {"x-format": form, "x-seconds": str(seconds)})
        return str(json.loads(answer)["access_token"])

    def revoke(self, token: str) -> None:
        self._post("/token/revocation", {"token": token}, {})

    def close(self) -> None:
        with self._process:
            self._process.kill()

    def _post(self, path: str, fields: Mapping[str, str], headers: dict[str, str]) -> bytes:
        body = urlencode({**fields, "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}).encode()
        request = Request(self.url + path, body, headers)
        with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS) as response:
            return bytes(response.read())
