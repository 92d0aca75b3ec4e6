//! An app's JSON Schemas under one roof. Every `$ref` is rewritten to point into `#/components/schemas`, or refused.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::{Map, Value, json};

const ROOF: &str = "#/components/schemas/";
const MAX_NAMED: usize = 5000;
/// In one schema with all that it refers to. A chain of them is followed on the stack.
const MAX_REFS: usize = 1000;

const SINGLE: &[&str] = &[
    "additionalProperties",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
const LISTS: &[&str] = &["allOf", "anyOf", "oneOf", "prefixItems"];
const MAPS: &[&str] =
    &["$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"];

/// Reads one of the app's files.
pub type Read<'a> = &'a dyn Fn(&str) -> Result<Bytes, String>;

#[derive(Clone, Default)]
pub struct Schemas {
    pub named: BTreeMap<String, Value>,
    /// The name of each file.
    pub files: BTreeMap<String, String>,
}

/// Visits every subschema, the inner ones first, and nothing that is only data, such as an example.
pub(super) fn walk(
    schema: &mut Value,
    visit: &mut impl FnMut(&mut Map<String, Value>) -> Result<(), String>,
) -> Result<(), String> {
    let Value::Object(keywords) = schema else { return Ok(()) };
    for (key, value) in keywords.iter_mut() {
        match value {
            Value::Array(list) if LISTS.contains(&&**key) => {
                list.iter_mut().try_for_each(|inner| walk(inner, visit))?
            }
            Value::Object(map) if MAPS.contains(&&**key) => {
                map.values_mut().try_for_each(|inner| walk(inner, visit))?
            }
            inner if SINGLE.contains(&&**key) => walk(inner, visit)?,
            _ => {}
        }
    }
    visit(keywords)
}

/// `reference` as seen from `folder`, if it stays in the app.
fn locate(folder: &str, reference: &str) -> Result<String, String> {
    let outside =
        || format!("{reference:?} is outside the app: a `$ref` names one of its files, or starts with #");
    let mut parts = Vec::from_iter(folder.split('/').filter(|part| !matches!(*part, "" | ".")));
    if reference.starts_with(['/', '\\']) || reference.contains(':') {
        return Err(outside());
    }
    for part in reference.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop().ok_or_else(outside)?,
            _ => parts.push(part),
        }
    }
    Ok(parts.join("/"))
}

fn check(schema: &Value) -> Result<(), String> {
    jsonschema::draft202012::meta::validate(schema).map_err(|error| {
        format!("it is not JSON Schema 2020-12 at #{}: {:.300}", error.instance_path(), error.to_string())
    })
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

impl Schemas {
    pub fn no_files(path: &str) -> Result<Bytes, String> {
        Err(format!("{path:?} is outside the component: its `$ref`s start with #"))
    }

    /// Takes a schema, or the path of a file with one, that is written in `folder`.
    pub fn import(&mut self, schema: &mut Value, folder: &str, read: Read) -> Result<(), String> {
        if schema.is_string() {
            *schema = json!({ "$ref": schema });
        }
        check(schema)?;
        let own = format!("Schema{:.8}", hostler_core::disk::digest(schema.to_string().as_bytes()));
        let mut wanted = Vec::new();
        if self.rewrite(schema, &own, folder, &mut wanted)? {
            self.define(&own, std::mem::replace(schema, json!({ "$ref": format!("{ROOF}{own}") })))?;
        }
        while let Some((path, name)) = wanted.pop() {
            let content = read(&path)?;
            let parsed = serde_json::from_slice(content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&content));
            let mut file = parsed.map_err(|error| format!("{path} is not JSON in UTF-8: {error}"))?;
            check(&file).map_err(|why| format!("{path}: {why}"))?;
            self.rewrite(
                &mut file,
                &name,
                path.rsplit_once('/').map_or("", |(folder, _)| folder),
                &mut wanted,
            )?;
            self.define(&name, file)?;
        }
        Ok(())
    }

    /// Takes one of a component's own.
    pub fn adopt(&mut self, name: &str, mut schema: Value) -> Result<(), String> {
        let mut wanted = Vec::new();
        check(&schema).map_err(|why| format!("{name}: {why}"))?;
        self.rewrite(&mut schema, name, "", &mut wanted)?;
        wanted.iter().try_for_each(|(path, _)| Self::no_files(path).map(drop))?;
        self.define(name, schema)
    }

    fn define(&mut self, name: &str, schema: Value) -> Result<(), String> {
        if name.is_empty() || !name.chars().all(is_name_char) || self.named.len() >= MAX_NAMED {
            return Err(format!(
                "{name:?}: an app may have {MAX_NAMED} named schemas, with names of letters, digits and ._-"
            ));
        }
        match *self.named.entry(name.into()).or_insert_with(|| schema.clone()) == schema {
            true => Ok(()),
            false => Err(format!("two different schemas are named {name:?}: rename one")),
        }
    }

    /// Says whether it refers to itself, which will be named `own`. Files that are new go into `wanted`.
    fn rewrite(
        &mut self,
        schema: &mut Value,
        own: &str,
        folder: &str,
        wanted: &mut Vec<(String, String)>,
    ) -> Result<bool, String> {
        let mut is_recursive = false;
        walk(schema, &mut |keywords| {
            // With an id of its own, a schema would change what the references in it mean.
            keywords.retain(|key, _| key != "$id" && key != "$schema");
            if keywords.contains_key("$dynamicRef") {
                return Err("`$dynamicRef` is not supported: use `$ref`".into());
            }
            let Some(Value::String(reference)) = keywords.get_mut("$ref") else { return Ok(()) };
            let (file, pointer) = reference.split_once('#').unwrap_or((reference, ""));
            if reference.starts_with(ROOF) || !(pointer.is_empty() || pointer.starts_with('/')) {
                return if file.is_empty() {
                    Ok(())
                } else {
                    Err(format!("{reference:?}: name a part of a file by its pointer"))
                };
            }
            is_recursive |= file.is_empty();
            let name = if file.is_empty() { own.into() } else { self.name_of(locate(folder, file)?, wanted) };
            *reference = format!("{ROOF}{name}{pointer}");
            Ok(())
        })?;
        Ok(is_recursive)
    }

    fn name_of(&mut self, path: String, wanted: &mut Vec<(String, String)>) -> String {
        let name = self.files.entry(path).or_insert_with_key(|path| {
            let stem = path.rsplit_once('.').map_or(&**path, |(stem, _)| stem);
            let name = stem.replace('/', ".").replace(|c| !is_name_char(c), "_");
            wanted.push((path.clone(), name.clone()));
            name
        });
        name.clone()
    }

    /// What a schema that is only a reference stands for.
    pub fn resolve<'a>(&'a self, mut schema: &'a Value) -> &'a Value {
        for _ in 0..8 {
            let Some(path) = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix(ROOF))
            else {
                break;
            };
            let (name, pointer) = path.split_at(path.find('/').unwrap_or(path.len()));
            schema = self.named.get(name).and_then(|named| named.pointer(pointer)).unwrap_or(&Value::Null);
        }
        schema
    }

    /// The schema with all that it refers to in its own `$defs`.
    pub fn standalone(&self, schema: &Value) -> Result<Value, String> {
        let (mut root, mut defs, mut wanted, mut count) = (schema.clone(), Map::new(), Vec::new(), 0);
        let mut rehouse = |schema: &mut Value, wanted: &mut Vec<String>| {
            walk(schema, &mut |keywords| {
                let Some(Value::String(reference)) = keywords.get_mut("$ref") else { return Ok(()) };
                count += 1;
                if let Some(path) = reference.strip_prefix(ROOF) {
                    wanted.extend(path.split('/').next().map(Into::into));
                    *reference = format!("#/$defs/{path}");
                }
                (count <= MAX_REFS).then_some(()).ok_or_else(|| {
                    format!("a schema may have {MAX_REFS} `$ref`s, with those that it refers to")
                })
            })
        };
        rehouse(&mut root, &mut wanted)?;
        while let Some(name) = wanted.pop() {
            if !defs.contains_key(&name) {
                let mut named =
                    self.named.get(&name).ok_or_else(|| format!("no schema is named {name:?}"))?.clone();
                rehouse(&mut named, &mut wanted)?;
                defs.insert(name, named);
            }
        }
        if let Some(keywords) = root.as_object_mut().filter(|_| !defs.is_empty()) {
            keywords
                .entry("$defs")
                .or_insert(json!({}))
                .as_object_mut()
                .ok_or("`$defs` is not an object")?
                .extend(defs);
        }
        Ok(root)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_reference_leads_out_of_the_app() {
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..5000 {
            let pieces = ["..", "/", "\\", ".", "a", "file:", "http://h"];
            let reference = String::from_iter((0..rng.usize(1..8)).filter_map(|_| rng.choice(pieces)));
            if let Ok(path) = locate("one/two", &reference) {
                assert!(
                    !path.starts_with('/') && !path.contains(':') && path.split('/').all(|part| part != ".."),
                    "{reference}"
                );
            }
        }
        assert_eq!(locate("one/two", "../a.json").unwrap(), "one/a.json");
    }
}
