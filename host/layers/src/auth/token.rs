//! What the two kinds of bearer token share (RFC 6750): finding one, remembering a verdict, and refusing.

use std::fmt::Write;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use hostler_core::log::{Kind, Log};
use hostler_core::{
    Around, Budget, Cause, Facts, Failure, Handler, Identity, Reply, Request, Response, at_once,
};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use serde_json::{Map, Value};

use crate::lapsing::Lapsing;

const MAX_TOKEN: usize = 16 * 1024;
/// They go to `wasi:http` guests as one field.
const MAX_CLAIMS: usize = 32 * 1024;
const VERDICT_BYTES: u64 = 32 << 20;

pub type Claims = Map<String, Value>;

#[derive(Clone)]
pub struct Pass {
    identity: Arc<Identity>,
    /// In seconds since 1970.
    pub expiry: Option<u64>,
}

#[derive(Clone)]
pub enum Refusal {
    /// Why, for the client.
    Invalid(&'static str),
    /// Why nobody can tell, for the log.
    Unknown(String),
}

pub type Verdict = Result<Pass, Refusal>;

pub trait Verifier: Send + Sync + 'static {
    const NAME: &str;

    fn recall(&self, token: &[u8]) -> Option<Verdict>;
    fn verify(self: Arc<Self>, token: &[u8]) -> impl Future<Output = Verdict> + Send;
}

/// In milliseconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// By the whole token, which is quicker to compare than to digest.
pub struct Verdicts(Lapsing<Box<[u8]>, Verdict>);

impl Verdicts {
    pub fn new(memory: &Arc<Budget>) -> Self {
        Self(Lapsing::new(VERDICT_BYTES, memory))
    }

    /// A JWT ends in its signature, so this much tells tokens apart.
    fn tail(token: &[u8]) -> &[u8] {
        &token[token.len().saturating_sub(16)..]
    }

    pub fn get(&self, token: &[u8], now: u64) -> Option<Verdict> {
        self.0.shard(Self::tail(token)).get(token, now).map(|(_, verdict)| verdict.clone())
    }

    /// Never past the token's own end.
    pub fn put(&self, token: &[u8], verdict: &Verdict, until: u64) {
        let pass = verdict.as_ref().ok();
        let until =
            pass.and_then(|pass| pass.expiry).map_or(until, |expiry| until.min(expiry.saturating_mul(1000)));
        let held = pass.map_or(0, |pass| 2 * pass.identity.claims.len() + 32 * pass.identity.scopes.len());
        self.0.shard(Self::tail(token)).put(
            token.into(),
            verdict.clone(),
            (token.len() + held + 256) as u32,
            until,
            now(),
        );
    }
}

impl Pass {
    pub fn new(claims: Claims, leeway: u64) -> Verdict {
        if claims.contains_key("cnf") {
            return Err(Refusal::Invalid("it is bound to a key, and so is no bearer token"));
        }
        let text = |key| claims.get(key).and_then(Value::as_str);
        let scopes = match claims.get("scope").or(claims.get("scp")) {
            Some(Value::String(scopes)) => scopes.split_whitespace().map(Into::into).collect(),
            Some(Value::Array(scopes)) => scopes.iter().filter_map(Value::as_str).map(Into::into).collect(),
            _ => Vec::new(),
        };
        let subject = text("sub").or(text("client_id")).or(text("username"));
        let nameless = || hostler_core::disk::digest(format!("{claims:?}").as_bytes());
        let name =
            format!("{} {}", text("iss").unwrap_or_default(), subject.map_or_else(nameless, Into::into));
        let expiry =
            claims.get("exp").and_then(Value::as_f64).map(|expiry| (expiry as u64).saturating_add(leeway));
        let mut ascii = String::new();
        for unit in Value::Object(claims).to_string().encode_utf16() {
            _ = if unit < 0x7f {
                ascii.write_char(char::from(unit as u8))
            } else {
                write!(ascii, "\\u{unit:04x}")
            };
        }
        let claims =
            Some(ascii).filter(|ascii| ascii.len() <= MAX_CLAIMS).and_then(|ascii| ascii.try_into().ok());
        let claims = claims.ok_or(Refusal::Invalid("its claims are over 32 KiB"))?;
        Ok(Self { identity: Identity { claims, name, scopes }.into(), expiry })
    }
}

pub fn challenge(failure: Failure, challenge: &str) -> Response {
    let mut response = failure.into_response();
    response.headers_mut().extend(challenge.parse().ok().map(|challenge| (WWW_AUTHENTICATE, challenge)));
    response
}

pub fn missing() -> Response {
    challenge(Cause::Unauthenticated.because("this needs a bearer token"), "Bearer")
}

/// `None` if there are no credentials at all. Any others are refused, so that a handler never takes them for checked.
fn find(request: &Request) -> Option<Result<&[u8], Refusal>> {
    let mut fields = request.headers().get_all(AUTHORIZATION).into_iter();
    let parts = fields.next()?.as_bytes().split_at_checked(7).filter(|_| fields.next().is_none());
    let token = parts
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
        .map(|(_, token)| token.trim_ascii());
    let token = token.filter(|token| (1..=MAX_TOKEN).contains(&token.len()));
    Some(token.ok_or(Refusal::Invalid("Authorization is not one bearer token of up to 16 KiB")))
}

fn conclude<V: Verifier>(verdict: Verdict, mut request: Request, next: &Handler, log: &Log) -> Reply {
    let facts = Facts::of(request.extensions_mut());
    match verdict {
        Ok(Pass { identity, expiry }) => {
            facts.identity = Some(identity);
            expiry.inspect(|expiry| facts.exchange.expire_at(*expiry));
            next.handle(request)
        }
        Err(Refusal::Invalid(why)) => at_once(challenge(
            Cause::Unauthenticated.because(format!("the token is not valid: {why}")),
            &format!(r#"Bearer error="invalid_token", error_description="{why}""#),
        )),
        Err(Refusal::Unknown(why)) => {
            log.record(
                Kind::Fault,
                V::NAME,
                Some(&facts.exchange),
                &format!("a token cannot be checked: {why}"),
            );
            at_once(Failure::from(Cause::Overloaded).answer(&facts.exchange))
        }
    }
}

/// If it `is_optional`, a request with no token passes with no identity. A bad token never passes.
pub fn layer<V: Verifier>(verifier: V, is_optional: bool, log: Arc<Log>) -> Around {
    let verifier = Arc::new(verifier);
    Around::new(move |request, next| {
        let verdict = match find(&request) {
            None if is_optional => return next.handle(request),
            None => return at_once(missing()),
            Some(Err(refusal)) => Err(refusal),
            Some(Ok(token)) => match verifier.recall(token) {
                Some(verdict) => verdict,
                None => {
                    let (token, verifier, next, log) =
                        (token.to_vec(), verifier.clone(), next.clone(), log.clone());
                    return Box::pin(async move {
                        conclude::<V>(verifier.verify(&token).await, request, &next, &log).await
                    });
                }
            },
        };
        conclude::<V>(verdict, request, next, &log)
    })
}
