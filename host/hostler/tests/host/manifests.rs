//! A wrong manifest or component is refused with its place and its remedy.

use crate::support::{Scratch, app, guests};

const HEAD: &str = "name = 'a'\ncomponents = { api.wasm = '@probe', old.wasm = '@wasi2' }\n";

#[tokio::test]
async fn a_wrong_manifest_is_refused_with_its_line() {
    let scratch = Scratch::new();
    scratch.write("loop.toml", "include = ['loop.toml']");
    scratch.write("bad.toml", "\n\n\n\nname = 'b'");
    let route = |path: &str, more: &str| format!("routes = [{{ path = '{path}', handler = 'api'{more} }}]");
    for (line, wanted) in [
        ("routes = [{ path = '/', handler = 'apj' }]".into(), r#"this app has "api" and "old""#),
        ("routes = [{ path = '/' }]".into(), "one of `handler`, `static`, `proxy`, `builtin` and `service`"),
        ("route = []".into(), "unknown field `route`"),
        ("hosts = 'a'".into(), "expected a sequence"),
        ("hosts = ['https://a.example']".into(), "no scheme, port or path"),
        ("mount = 'shop'".into(), "not a mount point"),
        ("tenant = 'a b'".into(), "letters, digits"),
        ("config.layers = []".into(), "move it above"),
        ("layers = [{ component = 'old' }]".into(), "wasi:http 0.2 handler, not a middleware"),
        ("layers = [{ use = 'api' }]".into(), r#"write component = "api""#),
        ("layers = [{ component = 'api', role = 'x' }]".into(), "no key `role`"),
        ("include = ['none.toml']".into(), "cannot read"),
        (route("items", ""), r#"write "/items""#),
        (route("/items/:id", ""), "{name}"),
        (route("/{*a}/b", ""), "is not last"),
        (route("/{a}/{a}", ""), "used twice"),
        (route("/a/../b", ""), "normalised path"),
        (route("/", ", methods = ['GET POST']"), "each method on its own"),
        (route("/", ", methods = []"), "no methods"),
        (route("/{a}", " }, { path = '/{b}', handler = 'api'"), "same requests as /{a} at"),
    ] {
        scratch.write("hostler.toml", &format!("{HEAD}{line}"));
        scratch.refuses(&["check"], &["hostler.toml:3:", wanted]).await;
    }
    for (file, wanted) in
        [("loop.toml", ["loop.toml:1:", "includes itself"]), ("bad.toml", ["bad.toml:5:", "unknown field"])]
    {
        scratch.write("hostler.toml", &format!("{HEAD}include = ['{file}']"));
        scratch.refuses(&["check"], &wanted).await;
    }
    for (guest, options, wanted) in [
        ("probe", "limits.cpu = 5", "with its unit"),
        ("probe", "limits.memory = 'lots'", "lots"),
        ("probe", "reuse = 'concurrent'", "only wasi:http 0.3"),
        ("wasi3_layer", "reuse = 'concurrent'", "cannot tell which request"),
    ] {
        scratch.write("hostler.toml", &app("a", guest, options));
        scratch.refuses(&["check"], &["hostler.toml:5:", wanted]).await;
    }
}

/// A `wasi:http` 0.2 component in the text format, at any version, that never answers.
pub fn component(version: &str, imports: &str, core: &str) -> Vec<u8> {
    wat::parse_str(format!(
        r#"(component {imports}
          (import "wasi:http/types@0.2.0" (instance $types
            (export "incoming-request" (type (sub resource))) (export "response-outparam" (type (sub resource)))))
          (alias export $types "incoming-request" (type $request))
          (alias export $types "response-outparam" (type $out))
          (core module $m (func (export "handle") (param i32 i32)) {core})
          (core instance $i (instantiate $m))
          (func $handle (param "request" (own $request)) (param "response-out" (own $out)) (canon lift (core func $i "handle")))
          (instance $handler (export "handle" (func $handle)))
          (export "wasi:http/incoming-handler@{version}" (instance $handler)))"#
    ))
    .unwrap()
}

/// Each with words from its cause and from its remedy.
pub fn wrong_components() -> Vec<(Vec<u8>, [&'static str; 2])> {
    let probe = std::fs::read(guests::wasm("probe")).unwrap();
    vec![
        (b"<html>".into(), ["not a WebAssembly file", "that your build makes"]),
        (probe[..probe.len() / 2].into(), ["truncated", "build it again"]),
        (wat::parse_str("(module)").unwrap(), ["core module", "wasm32-wasip2"]),
        (wat::parse_str("(component)").unwrap(), ["exports nothing", "hostler:http/handler"]),
        (component("0.1.0", "", ""), ["exports wasi:http/incoming-handler@0.1.0", "at 0.2.x"]),
        (component("0.2.0-rc-2023-11-10", "", ""), ["0.2.0-rc-2023-11-10", "at 0.2.x"]),
        (
            component("0.2.0", r#"(import "acme:db/query" (instance (export "run" (func))))"#, ""),
            ["acme:db/query", "remove the import"],
        ),
        (
            component("0.2.0", "", "(func $boom unreachable) (start $boom)"),
            ["failed to start", "start-up code"],
        ),
    ]
}

#[tokio::test]
async fn a_wrong_component_is_refused_with_what_was_found_and_what_is_wanted() {
    let scratch = Scratch::new();
    scratch.write("hostler.toml", "name = 'a'\ncomponents.api.wasm = 'api.wasm'");
    scratch.refuses(&["check"], &["hostler.toml:2:", "cannot read ./api.wasm"]).await;
    for (wasm, [cause, remedy]) in wrong_components() {
        scratch.write_bytes("api.wasm", &wasm);
        scratch.refuses(&["check"], &["hostler.toml:2:", cause, remedy]).await;
    }
    for (version, core) in [("0.2.0", ""), ("0.2.99", "(table 50000 funcref)")] {
        scratch.write_bytes("api.wasm", &component(version, "", core));
        assert!(scratch.run(&["check", "api.wasm"]).await.unwrap().contains("wasi:http 0.2  fresh"));
    }
}

#[tokio::test]
async fn a_manifest_as_windows_saves_it_reads_the_same() {
    let scratch = Scratch::new();
    let manifest = "name = 'shop'\n[components.api]\nwasm = '@probe'\n[[routes]]\npath = '/'\nmethods = ['GET']\nhandler = 'api'\n";
    scratch.write("hostler.toml", manifest);
    let clean = scratch.run(&["check"]).await.unwrap();
    assert!(clean.contains("GET  /  api"), "{clean}");
    scratch.write(
        "hostler.toml",
        &format!("\u{feff}{}", manifest.replace('\n', "\r\n").replace("GET", "get").replace("shop", "Shop")),
    );
    assert_eq!(scratch.run(&["check"]).await.unwrap(), clean);
    scratch.write_bytes("hostler.toml", &[0xff, 0xfe, b'n', 0]);
    scratch.refuses(&["check"], &["save it as UTF-8"]).await;
}

#[test]
fn a_damaged_manifest_loads_or_is_refused_with_its_place() {
    let manifest = "name = 'a'\nhosts = ['*.e.example', 'b']\nmount = '/m'\nlayers = [{ component = 'c', with = { k = [1] } }]\n\
                    [components.c]\nwasm = 'c.wasm'\nlimits = { cpu = '1s', memory = '1MiB' }\n\
                    [[groups]]\nprefix = '/{p}'\n[[groups.routes]]\npath = '/x/{*y}'\nmethods = ['GET']\nhandler = 'c'\n";
    let (scratch, mut rng, mut loaded) = (Scratch::new(), fastrand::Rng::with_seed(6), 0);
    for _ in 0..1500 {
        let mut text: Vec<char> = manifest.chars().collect();
        for _ in 0..rng.usize(1..3) {
            let at = rng.usize(..text.len());
            text[at] = rng.choice("{}[]*/.'=%é9 \n".chars().collect::<Vec<_>>()).unwrap();
        }
        let file = scratch.write("hostler.toml", &String::from_iter(text));
        match hostler::manifest::Manifest::load(&hostler::Folder::open(&file).unwrap()) {
            Ok(_) => loaded += 1,
            Err(problem) => assert!(problem.to_string().contains("hostler.toml:"), "{problem}"),
        }
    }
    assert!(loaded > 10);
}
