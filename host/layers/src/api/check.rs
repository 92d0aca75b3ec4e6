//! Checks JSON against a tenant's schema without letting either hold up a worker.
//!
//! Without references, a check costs at most the schema's weight times the document's length, so a small product runs
//! inline. References can multiply that without bound, so each is preceded by a keyword that watches the clock and the stack.

use std::cell::Cell;
use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hostler_core::{Cause, Charge, Failure};
use jsonschema::error::ValidationErrorKind;
use jsonschema::json::{JsonText, JsonTextNode};
use jsonschema::{Draft, Keyword, PatternCache, PatternOptions, ValidationError, Validator};
use serde_json::{Value, json};

use super::schemas::{Schemas, walk};
use crate::Setting;

const WATCH: &str = "x-hostler-watch";
const INLINE_WORK: usize = 1 << 22;
/// Time and bytes of stack: on a worker, and on a thread of its own.
const INLINE: (Duration, usize) = (Duration::from_millis(1), 128 << 10);
const APART: (Duration, usize) = (Duration::from_secs(2), 1 << 20);
/// Each error holds a copy of its value, so a larger product is told only its first.
const ALL_ERRORS_WORK: usize = 1 << 24;
const MAX_ERRORS: usize = 100;
const PATTERN_BYTES: usize = 1 << 20;

thread_local! {
    /// When the first reference was met, how long may pass, and the lowest address for the stack.
    static BOUNDS: Cell<(Option<Instant>, Duration, usize)> = const { Cell::new((None, Duration::ZERO, 0)) };
}

struct Watch;

impl<'i> Keyword<'i, JsonText> for Watch {
    fn validate(&self, instance: JsonTextNode<'i>) -> Result<(), ValidationError<'i>> {
        self.is_valid(instance);
        Ok(())
    }

    fn is_valid(&self, _: JsonTextNode<'i>) -> bool {
        let ((began, time, floor), now) = (BOUNDS.get(), Instant::now());
        BOUNDS.set((began.or(Some(now)), time, floor));
        if now - began.unwrap_or(now) > time || (&raw const now).addr() < floor {
            // A keyword has no other way to stop the check. This is no panic, so nothing is printed.
            resume_unwind(Box::new(()));
        }
        true
    }
}

fn bounded<T>((time, stack): (Duration, usize), work: impl FnOnce() -> T) -> Option<T> {
    BOUNDS.set((None, time, (&raw const stack).addr().saturating_sub(stack)));
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Makes one version's checkers, and pays for them.
pub struct Compiler {
    setting: Setting,
    cache: PatternCache,
    patterns: HashSet<String>,
}

pub struct Checker {
    validator: Validator<JsonText>,
    weight: usize,
    chores: Arc<tokio::sync::Semaphore>,
    _memory: Charge,
}

pub enum Fault {
    NotJson(String),
    /// A JSON pointer, and what is wrong there.
    Invalid(Vec<(String, String)>),
    Failed(Failure),
}

impl Compiler {
    pub fn new(setting: &Setting) -> Self {
        Self { setting: setting.clone(), cache: PatternCache::new(), patterns: HashSet::new() }
    }

    /// It blocks.
    pub fn compile(&mut self, schemas: &Schemas, schema: &Value) -> Result<Arc<Checker>, String> {
        let (mut schema, mut weight) = (schemas.standalone(schema)?, 1);
        let mut bytes = 16 * schema.to_string().len();
        walk(&mut schema, &mut |keywords| {
            let keys = keywords
                .get("patternProperties")
                .and_then(Value::as_object)
                .into_iter()
                .flat_map(|map| map.keys());
            for pattern in
                keywords.get("pattern").and_then(Value::as_str).into_iter().chain(keys.map(String::as_str))
            {
                // Only a counted repetition or a Unicode class makes a short pattern large.
                let (work, size) =
                    if pattern.contains('{') { (256, PATTERN_BYTES) } else { (pattern.len(), 16 << 10) };
                weight += work;
                bytes += if self.patterns.insert(pattern.into()) { size } else { 0 };
            }
            weight += 1 + keywords.get("enum").and_then(Value::as_array).map_or(0, Vec::len) / 8;
            if let Some(reference) = keywords.remove("$ref") {
                let all = keywords
                    .entry("allOf")
                    .or_insert(json!([]))
                    .as_array_mut()
                    .ok_or("`allOf` is not a list")?;
                all.extend([json!({ WATCH: true }), json!({ "$ref": reference })]);
            }
            Ok(())
        })?;
        if count_refs(&schema) != schema.to_string().matches(WATCH).count() {
            return Err("a `$ref` stands where JSON Schema 2020-12 has no subschema".into());
        }
        let _memory = self
            .setting
            .memory
            .charge(bytes as u64)
            .ok_or("the tenant's `memory` budget has no room for the schemas")?;
        let validator = jsonschema::options_for::<JsonText>()
            .with_draft(Draft::Draft202012)
            .should_validate_formats(true)
            .with_pattern_options(
                PatternOptions::regex().size_limit(PATTERN_BYTES).dfa_size_limit(PATTERN_BYTES / 4),
            )
            .with_pattern_cache(self.cache.clone())
            .with_keyword(WATCH, |_, _, _| Ok(Box::new(Watch)))
            .offline()
            .build(&schema)
            .map_err(|error| {
                format!("the schema is not valid at #{}: {:.300}", error.instance_path(), error.to_string())
            })?;
        Ok(Arc::new(Checker { validator, weight, chores: self.setting.chores.clone(), _memory }))
    }
}

/// Wherever they are, since a pointer can make a schema of any object.
fn count_refs(value: &Value) -> usize {
    match value {
        Value::Array(all) => all.iter().map(count_refs).sum(),
        Value::Object(all) => {
            let own = ["$ref", "$dynamicRef"]
                .iter()
                .filter(|key| all.get(**key).is_some_and(Value::is_string))
                .count();
            own + all.values().map(count_refs).sum::<usize>()
        }
        _ => 0,
    }
}

fn explain(error: ValidationError) -> (String, String) {
    let at = match error.kind() {
        ValidationErrorKind::Required { property: Value::String(name) } => {
            error.instance_path().join(name.as_str())
        }
        _ => error.instance_path().clone(),
    };
    (at.to_string(), format!("{:.300}", error.masked_with("the value").to_string()))
}

impl Checker {
    /// `None` if it could not tell within the bounds.
    fn run(&self, json: &[u8], bounds: (Duration, usize)) -> Option<Result<(), Fault>> {
        let document = match JsonText::parse(json) {
            Ok(document) => document,
            Err(error) => return Some(Err(Fault::NotJson(error.to_string()))),
        };
        if bounded(bounds, || self.validator.is_valid(document.root()))? {
            return Some(Ok(()));
        }
        let all = || self.validator.iter_errors(document.root()).take(MAX_ERRORS).map(explain).collect();
        let first = || self.validator.validate(document.root()).err().map(explain).into_iter().collect();
        // Errors take memory for as long as they take time.
        let bounds = (bounds.0.min(Duration::from_millis(50)), bounds.1);
        let errors = match json.len().saturating_mul(self.weight) <= ALL_ERRORS_WORK {
            true => bounded(bounds, all),
            false => bounded(bounds, first),
        };
        let vague = || {
            (bounds.0 > INLINE.0).then(|| vec![(String::new(), "the value does not fit the schema".into())])
        };
        Some(Err(Fault::Invalid(errors.or_else(vague)?)))
    }

    /// `None` if it is too much work for a worker.
    pub fn check_inline(&self, json: &[u8]) -> Option<Result<(), Fault>> {
        (json.len().saturating_mul(self.weight.max(32)) <= INLINE_WORK).then(|| self.run(json, INLINE))?
    }

    pub async fn check(self: &Arc<Self>, json: Bytes) -> Result<(), Fault> {
        if let Some(verdict) = self.check_inline(&json) {
            return verdict;
        }
        let (checker, turn) = (self.clone(), self.chores.clone().acquire_owned().await);
        let verdict =
            tokio::task::spawn_blocking(move || (checker.run(&json, APART), turn).0).await.ok().flatten();
        verdict.unwrap_or(Err(Fault::Failed(
            Cause::BodyTooLarge.because("checking it against its schema is too much work"),
        )))
    }
}
