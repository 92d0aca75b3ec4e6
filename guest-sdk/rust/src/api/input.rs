//! What a handler may take.

use http::StatusCode;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Json, Params, Problem};
use crate::{Error, Request, extract};

/// The path's parameters, as a struct with a field for each.
pub struct Path<T>(pub T);
/// The query, as a struct.
pub struct Query<T>(pub T);

pub trait Input: Sized {
    /// Adds to an operation of the description.
    fn describe(_operation: &mut Value, _schemas: &mut SchemaGenerator) {}
    fn take(request: &mut Request) -> Result<Result<Self, Problem>, Error>;
}

fn unfit(why: impl ToString) -> Problem {
    Problem(StatusCode::UNPROCESSABLE_ENTITY, why.to_string())
}

impl<T: DeserializeOwned + JsonSchema> Input for Path<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        operation["params"] = T::json_schema(schemas).into();
    }

    fn take(request: &mut Request) -> Result<Result<Self, Problem>, Error> {
        Ok(serde_html_form::from_str(request.extensions().get().map_or("", |Params(params)| params))
            .map(Self)
            .map_err(unfit))
    }
}

impl<T: DeserializeOwned + JsonSchema> Input for Query<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        operation["query"] = T::json_schema(schemas).into();
    }

    fn take(request: &mut Request) -> Result<Result<Self, Problem>, Error> {
        Ok(serde_html_form::from_str(request.uri().query().unwrap_or_default()).map(Self).map_err(unfit))
    }
}

impl<T: DeserializeOwned + JsonSchema> Input for Json<T> {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        operation["body"] = schemas.subschema_for::<T>().into();
    }

    fn take(request: &mut Request) -> Result<Result<Self, Problem>, Error> {
        let json = match extract::json_body(request) {
            Err(Error::Invalid(why)) => return Ok(Err(Problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, why))),
            json => json?,
        };
        let refuse = |error: serde_json::Error| {
            if error.is_data() { unfit(error) } else { Problem(StatusCode::BAD_REQUEST, error.to_string()) }
        };
        Ok(serde_json::from_slice(&json).map(Self).map_err(refuse))
    }
}

/// All that is left of it, so it goes last.
impl Input for Request {
    fn take(request: &mut Request) -> Result<Result<Self, Problem>, Error> {
        Ok(Ok(std::mem::take(request)))
    }
}
