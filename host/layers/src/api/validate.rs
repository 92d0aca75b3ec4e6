//! Checks a request against its description before a guest runs, and refuses with problem details (RFC 9457).

use std::sync::Arc;

use bytes::Bytes;
use bytesize::ByteSize;
use hostler_core::{Around, Body, Budget, Cause, Charge, Failure, Request, Response};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::Body as _;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Checker, Compiler, Fault, JSON, Operation, Place, Schemas, parameter_name};
use crate::Setting;

pub const PROBLEM: &str = "application/problem+json";
/// What a URI's fragment cannot hold.
const FRAGMENT: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'[')
    .add(b']')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
/// A body is paid for in steps of this size.
const STEP: usize = 64 * 1024;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Validate {
    /// Of a JSON body, which is held whole.
    max: ByteSize,
}

impl Default for Validate {
    fn default() -> Self {
        Self { max: ByteSize::mib(4) }
    }
}

/// What one operation asks of a request.
pub struct Rules {
    path: String,
    groups: Vec<Group>,
    body_type: Option<String>,
    body: Option<Arc<Checker>>,
}

/// The parameters in one place.
struct Group {
    place: Place,
    checker: Arc<Checker>,
    /// Each name, whether it is a list, and whether it, or each member, is text.
    declared: Vec<(String, bool, bool)>,
}

/// Whether a schema allows this type, if it says.
fn has_type(schemas: &Schemas, schema: &Value, kind: &str, depth: u8) -> Option<bool> {
    let schema = schemas.resolve(schema);
    let choices =
        ["anyOf", "oneOf", "allOf"].iter().find_map(|key| schema[key].as_array()).filter(|_| depth < 2);
    let fits = |value: &Value| if kind == "array" { value.is_array() } else { value.is_string() };
    match (&schema["type"], &schema["enum"], &schema["const"]) {
        (Value::String(only), ..) => Some(only == kind),
        (Value::Array(all), ..) => Some(all.iter().any(|one| one == kind)),
        (_, Value::Array(all), _) => Some(all.iter().any(fits)),
        (.., Value::Null) => {
            choices?.iter().take(32).filter_map(|choice| has_type(schemas, choice, kind, depth + 1)).max()
        }
        (.., only) => Some(fits(only)),
    }
}

impl Rules {
    /// `None` if the operation asks nothing. It blocks.
    pub fn new(
        operation: &Operation,
        schemas: &Schemas,
        compiler: &mut Compiler,
    ) -> Result<Option<Self>, String> {
        let (mut groups, parameters) = (Vec::new(), operation.parameters(schemas));
        for (place, schema) in operation.places() {
            let Some(schema) = schema else { continue };
            let declared = parameters.iter().filter(|parameter| parameter.place == place).map(|parameter| {
                let is_list = has_type(schemas, &parameter.schema, "array", 0) == Some(true);
                let member =
                    if is_list { &schemas.resolve(&parameter.schema)["items"] } else { &parameter.schema };
                (parameter.name.clone(), is_list, has_type(schemas, member, "string", 0) != Some(false))
            });
            groups.push(Group {
                place,
                declared: declared.collect(),
                checker: compiler.compile(schemas, schema)?,
            });
        }
        let body_type = operation.about.body_type().map(str::to_ascii_lowercase);
        let body =
            operation.about.body.as_ref().filter(|_| body_type.as_ref().is_some_and(|kind| is_json(kind)));
        let body = body.map(|schema| compiler.compile(schemas, schema)).transpose()?;
        Ok((!groups.is_empty() || body_type.is_some()).then(|| Self {
            path: operation.path.clone(),
            groups,
            body_type,
            body,
        }))
    }

    /// The group's parameters as a JSON object. One that is repeated becomes a list, and so fails unless it is one.
    fn gather(&self, group: &Group, request: &Request) -> Bytes {
        let pairs: Vec<(String, String)> = match group.place {
            Place::Path => {
                let values = request.uri().path().splitn(self.path.split('/').count(), '/').chain([""]);
                let named = self
                    .path
                    .split('/')
                    .zip(values)
                    .filter_map(|(segment, value)| Some((parameter_name(segment)?, value)));
                named.map(|(name, value)| (name.into(), hostler_core::path::decode(value).into())).collect()
            }
            Place::Query => form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
            Place::Header => {
                let lines = group.declared.iter().flat_map(|(name, ..)| {
                    request.headers().get_all(name).into_iter().map(move |line| (name, line))
                });
                lines
                    .map(|(name, line)| (name.clone(), String::from_utf8_lossy(line.as_bytes()).into()))
                    .collect()
            }
        };
        let mut object = Map::new();
        for (name, text) in pairs {
            let (is_list, is_text) =
                group.declared.iter().find(|(own, ..)| *own == name).map_or((false, true), |it| (it.1, it.2));
            let typed = |text: &str| {
                let scalar = |value: &Value| (value.is_number() || value.is_boolean()) && text.trim() == text;
                (!is_text).then(|| text.parse().ok().filter(scalar)).flatten().unwrap_or_else(|| text.into())
            };
            let members = match is_list && group.place != Place::Query {
                true => text.split(',').map(|member| typed(member.trim())).collect(),
                false => vec![typed(&text)],
            };
            match object.entry(name).or_insert(if is_list { json!([]) } else { Value::Null }) {
                Value::Array(all) => all.extend(members),
                slot @ Value::Null => *slot = members.into_iter().next().unwrap_or_default(),
                first => *first = [first.take()].into_iter().chain(members).collect(),
            }
        }
        Value::Object(object).to_string().into()
    }

    async fn check(
        &self,
        request: &mut Request,
        max: usize,
        memory: &Arc<Budget>,
    ) -> Result<Option<Charge>, Response> {
        let (mut errors, mut charge) = (Vec::new(), None);
        if let Some(wanted) = self.body_type.as_ref().filter(|wanted| !is_of_type(request, wanted)) {
            let detail = format!("the body must be {wanted}, with no Content-Encoding");
            return Err(problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, &detail, None));
        }
        for group in &self.groups {
            note(group.checker.check(self.gather(group, request)).await, group.place.name(), &mut errors)?;
        }
        if let Some(checker) = &self.body {
            let (json, held) = read_body(request.body_mut(), max, memory).await.map_err(refusal)?;
            charge = held;
            note(checker.check(json).await, "body", &mut errors)?;
        }
        match errors.is_empty() {
            true => Ok(charge),
            false => Err(problem(
                StatusCode::UNPROCESSABLE_ENTITY,
                "the request does not fit its schema",
                Some(errors),
            )),
        }
    }

    /// The usual request: only a body, which is small, sound and at hand.
    fn passes_at_once(&self, request: &mut Request, max: usize) -> bool {
        let Some((checker, wanted)) = self.body.as_ref().zip(self.body_type.as_ref()) else { return false };
        let is_small =
            request.body().size_hint().exact().is_some_and(|length| length <= max.min(STEP) as u64);
        self.groups.is_empty() && is_small && is_of_type(request, wanted) && {
            request.body_mut().gather(&mut std::task::Context::from_waker(std::task::Waker::noop()), STEP);
            request.body().as_bytes().is_some_and(|json| matches!(checker.check_inline(json), Some(Ok(()))))
        }
    }
}

fn is_json(kind: &str) -> bool {
    kind == JSON || kind.ends_with("+json")
}

pub fn media_type(headers: &HeaderMap) -> &str {
    headers
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok()?.split(';').next())
        .unwrap_or_default()
        .trim()
}

fn is_of_type(request: &Request, wanted: &str) -> bool {
    let kind = media_type(request.headers());
    let is_below = |prefix: &str| {
        prefix == "*/" || kind.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    (kind.eq_ignore_ascii_case(wanted) || wanted.strip_suffix('*').is_some_and(is_below))
        && !hostler_core::fields::has(request.headers(), &CONTENT_ENCODING)
}

/// All of a body, which stays in its place too.
pub async fn read_body(
    body: &mut Body,
    max: usize,
    memory: &Arc<Budget>,
) -> Result<(Bytes, Option<Charge>), Failure> {
    let too_large = || Cause::BodyTooLarge.because(format!("the limit is {}", ByteSize(max as u64)));
    let mut charge = None;
    if body.size_hint().lower() > max as u64 {
        return Err(too_large());
    }
    loop {
        let step = max.min(body.buffered() + STEP);
        match (body.fill(step).await, body.buffered()) {
            (_, held) if held > max => return Err(too_large()),
            (true, _) => return Ok((body.as_bytes().cloned().unwrap_or_default(), charge)),
            (false, held) if held <= step => {
                return Err(Cause::Malformed.because("the body broke off, or has trailers"));
            }
            (false, held) if charge.get_or_insert_with(|| memory.taken(0)).try_resize(held as u64) => {}
            _ => return Err(Cause::Overloaded.into()),
        }
    }
}

fn note(verdict: Result<(), Fault>, place: &str, errors: &mut Vec<Value>) -> Result<(), Response> {
    match verdict {
        Ok(()) => {}
        Err(Fault::NotJson(why)) => return Err(problem(StatusCode::BAD_REQUEST, &format!("the body is not JSON: {why}"), None)),
        Err(Fault::Failed(failure)) => return Err(refusal(failure)),
        Err(Fault::Invalid(all)) => errors.extend(all.into_iter().map(|(at, detail)| {
            json!({ "in": place, "pointer": format!("#{:.1024}", utf8_percent_encode(&at, FRAGMENT).to_string()), "detail": detail })
        })),
    }
    Ok(())
}

fn refusal(failure: Failure) -> Response {
    match failure.cause.status() {
        status if status.is_client_error() => problem(status, &failure.detail, None),
        _ => failure.into_response(),
    }
}

fn problem(status: StatusCode, detail: &str, errors: Option<Vec<Value>>) -> Response {
    let mut body = json!({ "type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(), "detail": detail });
    if let Some(errors) = errors {
        body["errors"] = errors.into();
    }
    let mut response = Response::new(body.to_string().into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(PROBLEM));
    response
}

impl Validate {
    /// `find` goes by a request's own method and path, so the layer works before the router as well as after it.
    pub fn build(
        self,
        setting: &Setting,
        find: impl Fn(&Request) -> Option<Arc<Rules>> + Send + Sync + 'static,
    ) -> Around {
        let (max, memory) = (self.max.as_u64() as usize, setting.memory.clone());
        Around::new(move |mut request, next| {
            let Some(rules) = find(&request).filter(|rules| !rules.passes_at_once(&mut request, max)) else {
                return next.handle(request);
            };
            let (next, memory) = (next.clone(), memory.clone());
            Box::pin(async move {
                match rules.check(&mut request, max, &memory).await {
                    Ok(_held) => next.handle(request).await,
                    Err(refusal) => refusal,
                }
            })
        })
    }
}
