// An OpenID provider on a free port. Each line of stdin sets it up afresh, and is answered with its URL:
//
//   {"keys": ["ES256.new", "RS256.old"], "name": null}
//
// A key's id begins with its algorithm, and the first key signs. `name` is the issuer that it claims to be, if not its URL.

import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";

import Provider from "oidc-provider";

// The provider's notices would go to stdout, which is for the answers.
console.info = console.warn;

const GENERATORS = {
  RS256: () => generateKeyPairSync("rsa", { modulusLength: 2048 }),
  PS256: () => generateKeyPairSync("rsa", { modulusLength: 2048 }),
  ES256: () => generateKeyPairSync("ec", { namedCurve: "P-256" }),
  EdDSA: () => generateKeyPairSync("ed25519"),
};
const algorithm = (/** @type {string} */ kid) => /** @type {keyof GENERATORS} */ (kid.split(".")[0]);

/** @type {Record<string, import("oidc-provider").JWK>} */
const known = {};
const key = (/** @type {string} */ kid) =>
  (known[kid] ??= { ...GENERATORS[algorithm(kid)]().privateKey.export({ format: "jwk" }), kid, alg: algorithm(kid), use: "sig" });

/** @param {string} name @param {string[]} keys */
function provider(name, keys) {
  const alg = algorithm(keys[0]);
  return new Provider(name, {
    jwks: { keys: keys.map(key) },
    cookies: { keys: ["no browser comes here"] },
    clients: [
      {
        client_id: "shop",
        // It has what RFC 6749 §2.3.1 escapes.
        client_secret: "a secret: 100% +/=",
        grant_types: ["client_credentials"],
        response_types: [],
        id_token_signed_response_alg: alg,
      },
    ],
    ttl: { ClientCredentials: (context) => Number(context.get("x-seconds")) },
    features: {
      clientCredentials: { enabled: true },
      devInteractions: { enabled: false },
      introspection: { enabled: true, allowedPolicy: () => true },
      revocation: { enabled: true },
      resourceIndicators: {
        enabled: true,
        getResourceServerInfo: (context, audience) => ({
          audience,
          scope: "read write",
          accessTokenFormat: context.get("x-format") === "opaque" ? "opaque" : "jwt",
          jwt: { sign: { alg, kid: keys[0] } },
        }),
      },
    },
  });
}

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const url = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;

for await (const line of createInterface({ input: process.stdin })) {
  const { keys, name } = JSON.parse(line);
  server.removeAllListeners("request").on("request", provider(name ?? url, keys).callback());
  console.log(url);
}
process.exit();
