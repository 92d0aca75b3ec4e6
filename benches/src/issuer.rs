//! A token, and a server of the key that verifies it.

use std::net::TcpListener;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;

pub struct Issuer {
    /// The `bearer` layer that takes the token.
    pub layer: String,
    pub token: String,
}

impl Issuer {
    pub fn start() -> Result<Self> {
        let key = EncodingKey::from_ec_der(
            &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_der(),
        );
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        let keys = json!({ "keys": [Jwk::from_encoding_key(&key, Algorithm::ES256)?] }).to_string();
        tokio::spawn(serve(listener.try_into()?, keys.into()));

        let expiry = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() + 24 * 3600;
        // With these groups the token has about 800 bytes, as those of common issuers do.
        let groups = Vec::from_iter((0..16).map(|number| format!("stable-hands-group-{number}")));
        let claims = json!({ "iss": url, "aud": "bench", "sub": "rider", "exp": expiry, "scope": "read", "groups": groups });
        let token = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &key)?;
        Ok(Self {
            layer: format!("{{ use = 'bearer', issuer = '{url}', jwks = '{url}', audience = 'bench' }}"),
            token,
        })
    }
}

async fn serve(listener: tokio::net::TcpListener, keys: bytes::Bytes) {
    while let Ok((stream, _)) = listener.accept().await {
        let keys = keys.clone();
        let service =
            service_fn(move |_| std::future::ready(http::Response::builder().body(Full::new(keys.clone()))));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
