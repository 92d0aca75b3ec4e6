//! Bearer tokens, introspection and scopes.

use std::time::{SystemTime, UNIX_EPOCH};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::support::client::Reply;
use crate::support::{CONTRACTS, Client, Host, Upstream, app, eventually, layered, ms};

const DISCOVERY: &str = "/.well-known/openid-configuration";

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

pub struct Issuer {
    pub server: Upstream,
    key: (String, EncodingKey),
}

fn new_key() -> (String, EncodingKey) {
    (
        fastrand::u64(..).to_string(),
        EncodingKey::from_ec_der(
            &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der(),
        ),
    )
}

impl Issuer {
    pub async fn start() -> Self {
        let mut issuer = Self { server: Upstream::start().await, key: new_key() };
        let url = issuer.server.url();
        issuer.server.publish(DISCOVERY, json!({ "issuer": url, "jwks_uri": format!("{url}/keys") }));
        issuer.rotate();
        issuer
    }

    fn rotate(&mut self) {
        self.key = new_key();
        let mut jwk = Jwk::from_encoding_key(&self.key.1, Algorithm::ES256).unwrap();
        jwk.common.key_id = Some(self.key.0.clone());
        self.server.publish(
            "/keys",
            json!({ "keys": [{ "kty": "future" }, { "kty": "oct", "k": "c2hhcmVk" }, jwk] }),
        );
    }

    pub fn layer(&self, more: &str) -> String {
        format!("{{ use = 'bearer', issuer = '{}', audience = 'shop' {more} }}", self.server.url())
    }

    /// A null takes a claim away.
    pub fn token(&self, changes: Value) -> String {
        let mut claims = json!({ "iss": self.server.url(), "aud": "shop", "sub": "zoë", "exp": now() + 600 });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let header = Header { kid: Some(self.key.0.clone()), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, &claims, &self.key.1).unwrap()
    }
}

async fn with_token(client: &Client, path: &str, token: &str) -> Reply {
    client
        .get_with(path, &[("authorization", &format!("bearer {token}")), ("hostler-claims", "forged")])
        .await
}

#[tokio::test]
async fn claims_reach_every_contract_and_nobody_forges_them() {
    let issuer = Issuer::start().await;
    let layers = format!(
        "layers = [{}, {{ component = 'gate', with = {{ mode = 'login' }} }}]",
        issuer.layer(", optional = true")
    );
    let apps = CONTRACTS
        .map(|guest| format!("{layers}\n{}\n[components.gate]\nwasm = '@probe'", app(guest, guest, "")));
    let (host, token) = (Host::start(&apps, "").await, issuer.token(json!({})));
    for client in host.matrix().await {
        let report = with_token(&client, "/inspect", &token).await.text().await;
        let claims = report.lines().find_map(|line| line.strip_prefix("header:hostler-claims=")).unwrap();
        assert!(
            claims.is_ascii() && serde_json::from_str::<Value>(claims).unwrap()["sub"] == "zoë",
            "{client} {claims}"
        );
        assert!(
            !client
                .get_with("/inspect", &[("hostler-claims", "forged")])
                .await
                .text()
                .await
                .contains("hostler-claims")
        );
        assert_eq!(with_token(&client, "/", "bad").await.status, 401, "{client}");
        assert_eq!(with_token(&client, "/bytes/200000", &token).await.bytes().await.unwrap().len(), 200_000);
    }
}

#[tokio::test]
async fn each_kind_of_bad_token_is_refused_with_its_reason() {
    let issuer = Issuer::start().await;
    let host = layered(&issuer.layer("")).await;
    let (good, other) = (issuer.token(json!({})), issuer.token(json!({ "sub": "root" })));
    let (good, other) = (Vec::from_iter(good.split('.')), Vec::from_iter(other.split('.')));
    let claims = json!({ "iss": issuer.server.url(), "aud": "shop", "exp": now() + 600 });
    let shared =
        jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(b"shared").unwrap())
            .unwrap();
    for client in host.clients().await {
        let reply = client.get("/").await;
        assert_eq!((reply.status, &*reply.header("www-authenticate")), (401, "Bearer"));
        assert_eq!(with_token(&client, "/", &good.join(".")).await.status, 200);
        for (token, reason) in [
            (issuer.token(json!({ "exp": now() - 30 })), "expired"),
            (issuer.token(json!({ "exp": null })), "lacks"),
            (issuer.token(json!({ "aud": null })), "lacks"),
            (issuer.token(json!({ "nbf": now() + 300 })), "not come"),
            (issuer.token(json!({ "aud": ["bank"] })), "another audience"),
            (issuer.token(json!({ "iss": "https://evil.example" })), "another issuer"),
            ([good[0], other[1], good[2]].join("."), "signature"),
            (format!("eyJhbGciOiJub25lIn0.{}.", good[1]), "not a signed JWT"),
            (shared.clone(), "public key"),
        ] {
            let reply = with_token(&client, "/", &token).await;
            assert!(
                reply.status == 401 && reply.header("www-authenticate").contains(reason),
                "{client} {reason}: {:?}",
                reply.headers
            );
        }
    }
}

#[tokio::test]
async fn keys_rotate_refetches_are_throttled_and_an_absent_issuer_fails_closed() {
    let mut issuer = Issuer::start().await;
    let host = layered(&issuer.layer(", cache = '4s', refetch = '1s'")).await;
    let (clients, old) = (host.clients().await, issuer.token(json!({})));
    assert_eq!(with_token(&clients[0], "/", &old).await.status, 200);
    issuer.rotate();
    let new = issuer.token(json!({}));
    eventually("the new key is found", async || with_token(&clients[1], "/", &new).await.status == 200).await;
    let (start, before) = (std::time::Instant::now(), issuer.server.requests());
    for client in clients.iter().cycle().take(30) {
        assert_eq!(with_token(client, "/", &old).await.status, 401);
    }
    assert!((issuer.server.requests() - before) as u64 <= 2 * (1 + start.elapsed().as_secs()));

    issuer.server.kill().await;
    eventually("the keys lapse", async || with_token(&clients[2], "/", &new).await.status == 503).await;
    host.logs(&["a token cannot be checked", DISCOVERY]).await;
    issuer.server.revive(true).await;
    eventually("it recovers", async || with_token(&clients[2], "/", &new).await.status == 200).await;
}

#[tokio::test]
async fn discovery_can_name_neither_another_issuer_nor_another_private_address() {
    let (issuer, bystander) = (Issuer::start().await, Upstream::start().await);
    let (host, url) = (layered(&issuer.layer(", refetch = '1ms'")).await, issuer.server.url());
    let client = &host.clients().await[0];
    for (named, keys, logged) in [
        ("https://evil.example", &url, "names the issuer"),
        (&url, &bystander.url(), "neither the issuer's own"),
    ] {
        issuer.server.publish(DISCOVERY, json!({ "issuer": named, "jwks_uri": format!("{keys}/keys") }));
        tokio::time::sleep(ms(5)).await;
        assert_eq!(with_token(client, "/", &issuer.token(json!({}))).await.status, 503);
        host.logs(&[logged]).await;
    }
    assert_eq!(bystander.connections(), 0);
    host.scratch.refuses(&["deploy", "app0", "--tenant", "acme"], &["is a private address"]).await;
}

#[tokio::test]
async fn an_issuer_with_an_untrusted_certificate_is_not_believed() {
    let (issuer, secure) = (Issuer::start().await, layered("").await);
    let host =
        layered(&issuer.layer(&format!(", jwks = 'https://localhost:{}/'", secure.target.https.port())))
            .await;
    assert_eq!(with_token(&host.clients().await[0], "/", &issuer.token(json!({}))).await.status, 503);
    host.logs(&["a token cannot be checked", "certificate"]).await;
}

#[tokio::test]
async fn scopes_add_up_and_a_rate_limit_follows_the_subject() {
    let issuer = Issuer::start().await;
    let manifest = format!(
        "name = 'main'\ncomponents.main.wasm = '@probe'\n[[groups]]\nscopes = ['read']\nroutes = [\
         {{ path = '/bare', handler = 'main' }},\
         {{ path = '/', handler = 'main', scopes = ['write'], layers = [{}, {{ use = 'rate-limit', limit = 1, per = '1h', key = 'identity' }}] }}]",
        issuer.layer("")
    );
    let host = Host::with(&manifest).await;
    for client in host.clients().await {
        let subject = client.to_string();
        for (claims, status) in [
            (json!({ "sub": subject, "scope": "write" }), 403),
            (json!({ "sub": subject, "scope": "read writer" }), 403),
            (json!({ "sub": subject, "scope": "write read" }), 200),
            (json!({ "sub": subject, "scp": ["read", "write"] }), 429),
        ] {
            let reply = with_token(&client, "/", &issuer.token(claims)).await;
            assert_eq!(
                (reply.status, reply.header("www-authenticate").contains("insufficient_scope")),
                (status, status == 403)
            );
        }
        assert_eq!(with_token(&client, "/bare", &issuer.token(json!({ "scope": "read" }))).await.status, 401);
    }
}

#[tokio::test]
async fn a_socket_ends_with_its_token() {
    let issuer = Issuer::start().await;
    let host = crate::websockets::live(&format!("layers = [{}]", issuer.layer(", leeway = '1ms'")), "").await;
    let ends = host.clients().await.into_iter().map(async |client| {
        assert_eq!(client.try_socket("/socket", &[]).await.err(), Some(401));
        let token = format!("Bearer {}", issuer.token(json!({ "exp": now() + 4 })));
        let mut socket = client.try_socket("/socket", &[("authorization", &token)]).await.unwrap();
        assert_eq!(socket.ask("hello").await, "hello");
        assert!(socket.hear().await.contains("1008"), "{client}");
    });
    futures_util::future::join_all(ends).await;
}

#[tokio::test]
async fn introspection_is_cached_for_each_app_and_fails_closed() {
    let mut server = Upstream::start().await;
    let layer = format!(
        "layers = [{{ use = 'introspect', url = '{}/ask', client_id = 'a', client_secret = 'b', audience = 'shop', cache = '3s' }}]",
        server.url()
    );
    let host =
        Host::start(&["one", "two"].map(|name| format!("{layer}\n{}", app(name, "probe", ""))), "").await;
    let (one, two) = (host.clients_of("one").await, host.clients_of("two").await);
    server.publish("/ask", json!({ "active": true, "aud": ["shop"], "sub": "kim" }));
    for client in &one {
        assert!(with_token(client, "/inspect", "opaque").await.text().await.contains(r#""sub":"kim""#));
    }
    assert_eq!(server.requests(), 1);
    server.publish("/ask", json!({ "active": false }));
    assert_eq!(with_token(&two[0], "/", "opaque").await.status, 401);
    eventually("the revocation is seen", async || with_token(&one[0], "/", "opaque").await.status == 401)
        .await;
    for (token, answer) in [
        ("a", json!({ "active": "true", "aud": "shop" })),
        ("refresh", json!({ "active": true, "aud": "shop", "token_type": "refresh_token" })),
        ("bound", json!({ "active": true, "aud": "shop", "cnf": { "jkt": "key" } })),
        ("b", json!({ "active": true, "aud": "bank" })),
        ("c", json!({ "active": true, "aud": "shop", "exp": now() - 1 })),
    ] {
        server.publish("/ask", answer);
        assert_eq!(with_token(&one[1], "/", token).await.status, 401, "{token}");
    }
    server.kill().await;
    assert_eq!(with_token(&one[2], "/", "new").await.status, 503);
}
