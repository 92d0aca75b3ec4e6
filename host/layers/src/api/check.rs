//! Checks JSON against a tenant's schema without letting either hold up a worker.
//!
//! Without references, a check costs at most the schema's weight times the document's length, so a small product runs
//! inline. References can multiply that without bound, and errors take memory, so each reference and each
//! member of a collection passes a keyword that watches the clock and the stack.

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
use serde_json::{Map, Value, json};

use super::schemas::{Schemas, walk};
use crate::Setting;

const WATCH: &str = "x-hostler-watch";
const INLINE_WORK: usize = 1 << 21;
/// Time and bytes of stack: on a worker, and on a thread of its own.
const INLINE: (Duration, usize) = (Duration::from_millis(1), 128 << 10);
const APART: (Duration, usize) = (Duration::from_secs(2), 1 << 20);
/// One keyword on one value cannot be stopped, so a larger product is not begun.
const MAX_WORK: usize = 1 << 33;
/// Each level checks those inside it several times.
const MAX_UNEVALUATED: usize = 3;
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
        let (mut schema, mut weight, mut refs) = (schemas.standalone(schema)?, 1, 0);
        let mut bytes = 16 * schema.to_string().len();
        if unevaluated_depth(&schema) > MAX_UNEVALUATED {
            return Err(format!(
                "`unevaluatedProperties` and `unevaluatedItems` may be nested {MAX_UNEVALUATED} deep"
            ));
        }
        walk(&mut schema, &mut |keywords| {
            let keys = keywords
                .get("patternProperties")
                .and_then(Value::as_object)
                .into_iter()
                .flat_map(|map| map.keys());
            for pattern in
                keywords.get("pattern").and_then(Value::as_str).into_iter().chain(keys.map(String::as_str))
            {
                weight += pattern_weight(pattern);
                // Only a counted repetition or a Unicode class makes a short pattern large.
                let size = if pattern.contains('{') { PATTERN_BYTES } else { 16 << 10 };
                bytes += if self.patterns.insert(pattern.into()) { size } else { 0 };
            }
            let lists = ["const", "dependentRequired", "enum", "required"]
                .iter()
                .filter_map(|key| keywords.get(*key));
            weight += 1 + lists.map(|list| list.to_string().len() / 16).sum::<usize>();
            for key in ["additionalProperties", "contains", "items", "propertyNames"] {
                keywords.get_mut(key).and_then(Value::as_object_mut).map(watch).transpose()?;
            }
            if let Some(reference) = keywords.remove("$ref") {
                refs += 1;
                watch(keywords)?.push(json!({ "$ref": reference }));
            }
            Ok(())
        })?;
        if count_refs(&schema) != refs {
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

/// Returns the schema's `allOf`, which now ends in the watch.
fn watch(keywords: &mut Map<String, Value>) -> Result<&mut Vec<Value>, String> {
    let all = keywords.entry("allOf").or_insert(json!([])).as_array_mut().ok_or("`allOf` is not a list")?;
    if all.last().is_none_or(|last| last[WATCH] != true || last.as_object().map(Map::len) != Some(1)) {
        all.push(json!({ WATCH: true }));
    }
    Ok(all)
}

/// About how many states it has, each of which may be tried for each byte.
fn pattern_weight(pattern: &str) -> usize {
    let most = |count: &str| {
        count.split('}').next()?.split(',').filter_map(|number| number.parse::<usize>().ok()).max()
    };
    let (largest, product) =
        pattern.split('{').skip(1).filter_map(most).fold((0, 1usize), |(largest, product), count| {
            (count.max(largest), product.saturating_mul(count.max(1)))
        });
    // Counts multiply only where one repeats a group.
    let states =
        if pattern.contains("){") { product } else { largest.saturating_mul(pattern.matches('{').count()) };
    pattern.len() + states.min(PATTERN_BYTES / 16)
}

fn unevaluated_depth(value: &Value) -> usize {
    let own = ["unevaluatedItems", "unevaluatedProperties"].iter().any(|key| value.get(key).is_some());
    usize::from(own) + inner(value).map(unevaluated_depth).max().unwrap_or(0)
}

fn inner(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values))
}

/// Wherever they are, since a pointer can make a schema of any object.
fn count_refs(value: &Value) -> usize {
    ["$ref", "$dynamicRef"].iter().filter(|key| value[**key].is_string()).count()
        + inner(value).map(count_refs).sum::<usize>()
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
        let errors = bounded(bounds, all);
        let vague = || vec![(String::new(), "the value does not fit the schema".into())];
        let fewer = || (bounds.0 > INLINE.0).then(|| bounded(bounds, first).unwrap_or_else(vague));
        Some(Err(Fault::Invalid(errors.or_else(fewer)?)))
    }

    /// `None` if it is too much work for a worker.
    pub fn check_inline(&self, json: &[u8]) -> Option<Result<(), Fault>> {
        (json.len().saturating_mul(self.weight.max(32)) <= INLINE_WORK).then(|| self.run(json, INLINE))?
    }

    pub async fn check(self: &Arc<Self>, json: Bytes) -> Result<(), Fault> {
        if let Some(verdict) = self.check_inline(&json) {
            return verdict;
        }
        let too_much =
            || Fault::Failed(Cause::BodyTooLarge.because("checking it against its schema is too much work"));
        if json.len().saturating_mul(self.weight) > MAX_WORK {
            return Err(too_much());
        }
        let (checker, turn) = (self.clone(), self.chores.clone().acquire_owned().await);
        let verdict =
            tokio::task::spawn_blocking(move || (checker.run(&json, APART), turn).0).await.ok().flatten();
        verdict.unwrap_or_else(|| Err(too_much()))
    }
}
