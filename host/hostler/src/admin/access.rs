//! Who is calling the admin API, and as whom.

use std::sync::Arc;

use axum::extract::{Extension, Query, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hostler_core::{Charge, Facts};
use http::StatusCode;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use serde::Deserialize;

use crate::{Caller, Control, Problem};

#[derive(Clone)]
pub struct Access {
    /// Whose rights the request has: its token's, or those of the tenant that the operator names.
    pub caller: Caller,
    is_operator: bool,
    is_local: bool,
    /// A tenant's place among its requests in flight.
    _place: Option<Arc<Charge>>,
}

#[derive(Deserialize)]
pub struct Scope {
    tenant: Option<String>,
}

fn forbidden(problem: &str, remedy: &str) -> Problem {
    Problem::new(problem).remedy(remedy).status(StatusCode::FORBIDDEN)
}

impl Access {
    pub fn operator(&self) -> Result<(), Problem> {
        self.is_operator
            .then_some(())
            .ok_or_else(|| forbidden("only the operator may do this", "ask the operator"))
    }

    /// A token that could make others could never really be revoked.
    pub fn local(&self) -> Result<Option<String>, Problem> {
        match self.is_local {
            true => Ok(self.caller.name().map(Into::into)),
            false => Err(forbidden(
                "tokens are managed only on the server itself",
                "run the command there, with --state",
            )),
        }
    }
}

/// The only listener without TLS is the owner's socket. This runs before any body is read.
pub async fn authorise(
    State(control): State<Arc<Control>>,
    Extension(facts): Extension<Facts>,
    Query(scope): Query<Scope>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let is_local = !facts.exchange.connection.secure;
    let operator = if is_local { Caller::OPERATOR } else { Caller::REMOTE_OPERATOR };
    let caller = scope.tenant.as_deref().map_or(Ok(operator), Caller::tenant)?;
    let mut access = Access { caller, is_operator: true, is_local, _place: None };
    if !access.is_local {
        let credentials =
            request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = match credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((_, secret)) => control.store.find_token(secret.trim()).await?,
            None => None,
        };
        let Some(token) = token else {
            let problem =
                Problem::new("the token is missing, wrong or revoked").status(StatusCode::UNAUTHORIZED);
            let problem = problem.remedy(
                "run `hostler tokens create NAME` on the server, and put the result in HOSTLER_TOKEN",
            );
            return Ok(([(WWW_AUTHENTICATE, "Bearer")], problem).into_response());
        };
        if let Some(tenant) = token.tenant {
            if access.caller.name().is_some_and(|asked| asked != tenant) {
                return Err(forbidden(
                    &format!("this token reaches only the tenant {tenant:?}"),
                    "leave out --tenant",
                ));
            }
            // Another node may have made it a moment ago.
            if control.account(Some(&tenant)).is_err() {
                control.refresh().await?;
            }
            let place = control.account(Some(&tenant))?.admin.charge(1).ok_or_else(|| {
                let problem = Problem::new("the tenant has too many admin requests in flight");
                problem.remedy("try again when some have ended").status(StatusCode::TOO_MANY_REQUESTS)
            })?;
            access = Access {
                caller: Caller::tenant(&tenant)?,
                is_operator: false,
                is_local: false,
                _place: Some(place.into()),
            };
        }
    }
    request.extensions_mut().insert(access.clone());
    Ok(next.run(request).await)
}
