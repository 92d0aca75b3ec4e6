//! What a handler may return.

use http::StatusCode;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Json, Problem};
use crate::{BoxError, Error, Response, error, reply};

/// A 201, with a body in JSON.
pub struct Created<T>(pub T);
/// A 204.
pub struct NoContent;

pub trait Output {
    /// Adds to an operation's responses, by status.
    fn describe(responses: &mut Value, schemas: &mut SchemaGenerator);
    fn into_response(self) -> Result<Response, Error>;
}

fn with_status(mut response: Response, status: StatusCode) -> Response {
    *response.status_mut() = status;
    response
}

impl<T: Serialize + JsonSchema> Output for Json<T> {
    fn describe(responses: &mut Value, schemas: &mut SchemaGenerator) {
        responses["200"] = json!({ "schema": schemas.subschema_for::<T>() });
    }

    fn into_response(self) -> Result<Response, Error> {
        reply::json(&self.0)
    }
}

impl<T: Serialize + JsonSchema> Output for Created<T> {
    fn describe(responses: &mut Value, schemas: &mut SchemaGenerator) {
        responses["201"] = json!({ "schema": schemas.subschema_for::<T>() });
    }

    fn into_response(self) -> Result<Response, Error> {
        Ok(with_status(reply::json(&self.0)?, StatusCode::CREATED))
    }
}

impl Output for NoContent {
    fn describe(responses: &mut Value, _: &mut SchemaGenerator) {
        responses["204"] = json!({});
    }

    fn into_response(self) -> Result<Response, Error> {
        Ok(with_status(Response::default(), StatusCode::NO_CONTENT))
    }
}

/// Of any status and type.
impl Output for Response {
    fn describe(responses: &mut Value, _: &mut SchemaGenerator) {
        responses["default"] = json!({});
    }

    fn into_response(self) -> Result<Response, Error> {
        Ok(self)
    }
}

/// `None` is a 404.
impl<T: Output> Output for Option<T> {
    fn describe(responses: &mut Value, schemas: &mut SchemaGenerator) {
        T::describe(responses, schemas);
        responses["404"] = json!({ "type": Problem::TYPE });
    }

    fn into_response(self) -> Result<Response, Error> {
        self.map_or_else(|| Ok(Problem::not_found().into()), T::into_response)
    }
}

/// A [`Problem`] is sent as it is, and any other error as a handler's is.
impl<T: Output, E: Into<BoxError>> Output for Result<T, E> {
    fn describe(responses: &mut Value, schemas: &mut SchemaGenerator) {
        T::describe(responses, schemas);
    }

    fn into_response(self) -> Result<Response, Error> {
        match self.map_err(|error| error.into().downcast::<Problem>()) {
            Ok(output) => output.into_response(),
            Err(Ok(problem)) => Ok((*problem).into()),
            Err(Err(other)) => Err(error::unwrap(other)),
        }
    }
}
