//! Layers that find out who is calling, and one that asks what they may do.

mod bearer;
mod introspect;
mod issuer;
mod keys;
mod session;
mod token;

use hostler_core::{Around, Cause, Facts, at_once};
use serde::Deserialize;

pub use self::bearer::Bearer;
pub use self::introspect::Introspect;
pub use self::session::Sessions;
pub(crate) use self::token::now;
use crate::option::Words;
use crate::{Build, Setting};

/// Passes only a caller whose token has all of these.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scopes {
    all: Words,
}

impl Scopes {
    pub fn list(self) -> Vec<String> {
        self.all.0
    }
}

impl Build for Scopes {
    fn build(self, _: &Setting) -> Result<Around, String> {
        let Words(wanted) = self.all;
        let is_scope = |scope: &String| {
            !scope.is_empty() && scope.bytes().all(|c| c.is_ascii_graphic() && !b"\"\\".contains(&c))
        };
        if let Some(wrong) = wanted.iter().find(|scope| !is_scope(scope)) {
            return Err(format!("{wrong:?} is not one scope: list each on its own"));
        }
        let listed = wanted.join(" ");
        Ok(Around::new(move |mut request, next| match &Facts::of(request.extensions_mut()).identity {
            None => at_once(token::missing()),
            Some(identity) if wanted.iter().all(|scope| identity.scopes.contains(scope)) => {
                next.handle(request)
            }
            Some(_) => at_once(token::challenge(
                Cause::Denied.because(format!("the token needs these scopes: {listed}")),
                &format!(r#"Bearer error="insufficient_scope", scope="{listed}""#),
            )),
        }))
    }
}
