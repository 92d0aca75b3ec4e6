//! Fuzzes manifests: one loads within its limits, with routes that can be reached, or is refused with its place.

#[path = "../fuzzer.rs"]
pub(crate) mod fuzzer;

use bytes::Bytes;
use hostler_core::path;
use toml::Value;

use self::fuzzer::{Rng, mutate, phrase, pick};
use super::parts::MAX_LAYERS;
use super::*;
use crate::Bundle;
use crate::router::{Pattern, Tree};

const ROOT: &str = "name = 'Shop'\n";
/// Any of them may be added to a valid manifest.
const KEYS: &[&str] = &[
    "tenant = 'acme'",
    "hosts = ['*.e.example', 'B.', '[::1]']",
    "mount = '/m/n/'",
    "files = ['public', './a\\b']",
    "not_found = 'c'",
    "api = { title = 'T', version = '1' }",
    "config = { a = 1.5, b = [1979-05-27T07:32:00Z, { c = 'é' }], d = \"\\u00e9\\n\" }",
    "layers = [{ component = 'c', with = { k = [1] } }, { use = 'bearer', jwks = 'https://i.example/k' }]",
    "components.c = { wasm = 'c.wasm', env.A = 1, limits = { cpu = '1s', memory = '1MiB' }, outbound = ['u', 'https://*.example:*'] }",
    "upstreams.u = { endpoints = ['http://u.example:9000/v1'], read_timeout = '2s', ca = 'ca.pem', layers = [{ use = 'retry' }], headers = { x-a = 'b', x-k = { secret = 'K', prefix = 'Bearer ' } } }",
];
const TARGETS: &[&str] = &[
    "handler = 'c', methods = ['get', 'PUT', 'GET']",
    "handler = 'c', mcp = ['a'], describe = { body = 'item.json', query.properties.n = { type = 'integer' } }",
    "static = 'public'",
    "proxy = 'u', with = { strip = '/a' }",
    "builtin = 'health'",
];
const SCHEMA: &str = r##"{ "properties": { "a": { "$ref": "#/$defs/a" }, "b": { "$ref": "item.json" } }, "$defs": { "a": {} } }"##;
const WORDS: &[&str] = &[
    "'",
    "\"",
    "'''",
    "[",
    "]",
    "{",
    "}",
    "[[groups]]\n",
    "[[routes]]\n",
    "=",
    ",",
    ".",
    "..",
    "/",
    "\\",
    "*",
    "%",
    "%2e",
    "#",
    "\n",
    "\r",
    "\t",
    "\0",
    "é",
    "\u{301}",
    "\u{feff}",
    "😀",
    "\\u0000",
    "-1",
    "0",
    "1e999",
    "nan",
    "99999999999999999999",
    "hostler.toml",
    "include = ['0.toml']\n",
];
/// In the place of a whole string, so that the file is still TOML.
const VALUES: &[&str] = &[
    "''",
    "'/'",
    "'.'",
    "'..'",
    "'../x'",
    "'//'",
    "'/{a}/{a}'",
    "'/{*a}/'",
    "'*'",
    "'é'",
    "\"\\u0000\"",
    "\"a\\nb\"",
    "'0s'",
    "'1e30s'",
    "'18446744073709551615s'",
    "'584942417355y'",
    "'-1B'",
    "'99999999EiB'",
    "'https://'",
    "'http://[::1'",
    "'https://*:*'",
    "'http://a:99999'",
    "'hostler.toml'",
    "'0.toml'",
    "'item.json#/x'",
    "-1",
    "9223372036854775807",
    "inf",
    "true",
    "[]",
    "{}",
    "[[]]",
    "07:32:00",
];

/// Writes an app, and notes what each route must become.
struct Writer<'a> {
    rng: &'a mut Rng,
    files: Vec<(String, Vec<u8>)>,
    /// The whole path of each, and how many layers it has.
    routes: Vec<(String, usize)>,
}

impl Writer<'_> {
    fn path(&mut self, before: &str) -> String {
        let parameter = format!("/{{p{}}}", before.len());
        pick(self.rng, &["/a", "/b.c", "/é", "/%7B", "/a%2Fb", &parameter]).into()
    }

    /// The keys of a group. One that is `depth` above the deepest has one group in it, or one file.
    fn group(&mut self, prefix: &str, layers: usize, depth: usize, is_inline: bool) -> Vec<String> {
        let mut routes = Vec::new();
        for _ in 0..self.rng.usize(..3) {
            let path = self.path(prefix) + pick(self.rng, &["", "/", "/{*rest}"]);
            routes.push(format!("{{ path = '{path}', {} }}", pick(self.rng, TARGETS)));
            self.routes.push((format!("{prefix}{path}"), layers));
        }
        let mut keys = vec![format!("routes = [{}]", routes.join(", "))];
        if depth > 0 {
            let (own, is_file) = (self.path(prefix), is_inline && self.rng.bool());
            let mut inner = self.group(&format!("{prefix}{own}"), layers + 1, depth - 1, !is_file);
            inner.push(format!("prefix = '{own}'"));
            inner.push(pick(self.rng, &["scopes = ['a']", "layers = [{ use = 'etag' }]"]).into());
            keys.push(match is_file {
                false => format!("groups = [{{ {} }}]", inner.join(", ")),
                true => {
                    self.files.push((format!("{}.toml", self.files.len()), inner.join("\n").into()));
                    format!("include = ['{}.toml']", self.files.len() - 1)
                }
            });
        }
        keys
    }
}

/// Files that include one another, each from the bottom of its groups.
fn tower(files: usize, groups: usize) -> Vec<(String, Vec<u8>)> {
    let file = |at: usize| {
        let last = match at + 1 < files {
            true => format!("include = ['{}.toml']", at + 1),
            false => "routes = [{ path = '/', handler = 'c' }]".into(),
        };
        let text = String::from_iter(
            (1..=groups).map(|n| format!("[[{}]]\nscopes = ['a']\n", vec!["groups"; n].join("."))),
        );
        match at {
            0 => (MANIFEST.into(), format!("{ROOT}{text}{last}").into()),
            _ => (format!("{at}.toml"), format!("{text}{last}").into()),
        }
    };
    (0..files).map(file).collect()
}

fn load(files: &[(String, Vec<u8>)]) -> Result<Manifest, Problem> {
    Manifest::load(&Bundle::from_iter(
        files.iter().map(|(path, text)| (path.clone(), Bytes::from(text.clone()))),
    ))
}

/// A request for a pattern, with its parameters filled in, must find it and give them back.
fn check_reach(written: &str, pattern: &Pattern) {
    let segments =
        Vec::from_iter(written.split('/').map(|text| if text.starts_with('{') { "v%20" } else { text }));
    // A request with a stray `%` is refused, but `%25` reaches the same route.
    let Ok(request) = path::normalise(&segments.join("/")).map(String::from) else { return };
    let mut tree = Tree::default();
    *tree.entry(pattern) = Some(());
    assert!(tree.find(&request).is_some(), "{request} misses {written}");
    let values = Vec::from_iter(pattern.params(&request).into_iter().map(|(_, value)| value));
    assert_eq!(values, vec!["v "; written.matches('{').count()], "{written}");
}

fn check(files: &[(String, Vec<u8>)]) -> Result<Manifest, Problem> {
    let outcome = load(files);
    match &outcome {
        Err(problem) => {
            let report = problem.to_string();
            let has_place = report.contains("┌─ ") || report.contains("is not UTF-8 text");
            assert!(report.starts_with("error: ") && has_place, "{report}");
        }
        Ok(manifest) => {
            assert_eq!(names::given(&manifest.name).unwrap(), manifest.name);
            assert!(
                manifest.files.keys().all(|folder| folder.split('/').all(|part| !matches!(part, "" | "..")))
            );
            assert!(manifest.footprint() > 0 && manifest.origins().count() < 1 << 20);
            for route in &manifest.routes {
                // Its own and its groups', and a check of `scopes` for it and for each of them.
                assert!(route.layers.len() <= 2 * MAX_LAYERS + 1, "{} layers", route.layers.len());
                check_reach(&route.path, route.patterns.last().unwrap());
                assert!(route.place.problem("x").to_string().contains("┌─ "));
            }
        }
    }
    outcome
}

fn app(rng: &mut Rng) -> &'static str {
    let depth = rng.usize(..4);
    let mut writer = Writer { rng, files: Vec::new(), routes: Vec::new() };
    let mut keys = writer.group("", 0, depth, true);
    let Writer { rng, mut files, routes } = writer;
    keys.extend(KEYS.iter().filter(|_| rng.u8(..3) == 0).map(|key| key.to_string()));
    rng.shuffle(&mut keys);
    files.push(("item.json".into(), SCHEMA.into()));
    files.push((MANIFEST.into(), format!("{ROOT}{}", keys.join(pick(rng, &["\n", "\r\n"]))).into()));

    let chosen = if rng.bool() { files.len() - 1 } else { rng.usize(..files.len()) };
    let text = &mut files[chosen].1;
    let quotes = Vec::from_iter((0..text.len()).filter(|at| text[*at] == b'\''));
    let is_damaged = match rng.choice(quotes.chunks_exact(2)) {
        Some(&[start, end]) if rng.bool() => {
            let mut inner = text[start + 1..end].to_vec();
            let value = match mutate(rng, &mut inner, WORDS) {
                true => Value::from(&*String::from_utf8_lossy(&inner)).to_string(),
                false => pick(rng, VALUES).into(),
            };
            text.splice(start..=end, value.bytes());
            true
        }
        _ => mutate(rng, text, WORDS),
    };
    match (check(&files), is_damaged) {
        (Ok(manifest), false) => {
            let loaded = manifest.routes.iter().map(|route| (route.path.to_string(), route.layers.len()));
            assert_eq!(Vec::from_iter(loaded), routes);
            "valid"
        }
        (Err(problem), false) => panic!("{problem}"),
        (Ok(_), true) => "damaged and loaded",
        (Err(_), true) => "refused",
    }
}

fn pattern(rng: &mut Rng) -> &'static str {
    let words = [
        "/", "/", "/", "a", "{a}", "{b}", "{*c}", "{", "}", "*", ":", ".", "%2e", "%2F", "%ff", "%", "é",
        "\\", "?",
    ];
    let written = format!("/{}", phrase(rng, &words, 8));
    written.parse().map_or("pattern refused", |pattern| {
        check_reach(&written, &pattern);
        "pattern taken"
    })
}

#[test]
fn fuzz_manifests() {
    fuzzer::run("manifests", 400, |rng| match rng.u16(..1000) {
        0 => check(&tower(rng.usize(1..35), rng.usize(..80))).map_or("tower refused", |_| "tower loaded"),
        1..300 => pattern(rng),
        _ => app(rng),
    });
}

#[test]
fn groups_nest_only_so_deep_across_files() {
    assert!(check(&tower(4, 15)).is_ok());
    let problem = check(&tower(32, 70)).err().unwrap().to_string();
    assert!(problem.contains("nested over"), "{problem}");
}

#[test]
fn an_included_file_has_a_short_path() {
    let including = |length: usize| {
        let path = format!("{}/a", "d".repeat(length - 2));
        check(&[(MANIFEST.into(), format!("{ROOT}include = ['{path}']").into()), (path, Vec::new())])
    };
    assert!(including(1024).is_ok());
    assert!(including(1025).err().unwrap().to_string().contains("may have 1024 bytes"));
}
