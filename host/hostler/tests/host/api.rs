//! Descriptions from a manifest: the OpenAPI document, and the `validate` layer.

use hostler::Body;
use serde_json::{Value, json};

use crate::support::client::streamed;
use crate::support::{Client, Host, Scratch, ms};

const MANIFEST: &str = r#"
name = 'shop'
mount = '/m'
layers = [{ use = 'validate', max = '1MiB' }]
components.main.wasm = '@probe'

[[routes]]
path = '/openapi.json'
builtin = 'openapi'

[[routes]]
path = '/docs'
builtin = 'swagger-ui'

[[routes]]
path = '/echo'
handler = 'main'
describe.query = { required = ['q'], properties.q = {} }

[[routes]]
path = '/echo'
methods = ['POST', 'QUERY']
handler = 'main'
describe = { summary = 'Repeat', body = 'schemas/item.json', responses.200.schema = 'schemas/item.json' }

[[routes]]
path = '/items/{id}'
methods = ['GET']
handler = 'main'
[routes.describe]
params.properties.id = { type = 'integer', minimum = 1 }
query = { required = ['q'], properties = { q.type = 'string', on.type = 'boolean', n = { type = 'array', items.type = 'integer' } } }
headers.properties.X-Page.type = 'integer'

[[routes]]
path = '/items/all'
builtin = 'health'

[[routes]]
path = '/items/{key}'
methods = ['DELETE']
handler = 'main'
scopes = ['admin']
layers = [{ use = 'bearer', issuer = 'https://login.example', audience = 'shop' }]
"#;

async fn shop() -> Host {
    let scratch = Scratch::new();
    let item = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "required": ["name"],
        "properties": { "name": { "$ref": "parts/name.json" }, "parts": { "items": { "$ref": "#" } }, "a/b c": { "format": "email" } },
    });
    scratch.write("app0/schemas/item.json", &format!("\u{feff}{item:#}").replace('\n', "\r\n"));
    scratch.write("app0/schemas/parts/name.json", r#"{ "type": "string", "pattern": "^[a-z]+$" }"#);
    Host::start_in(scratch, &[MANIFEST.into()], "").await
}

async fn post(client: &Client, path: &str, kind: &str, body: impl Into<Body>) -> (u16, Value) {
    let reply = client.send(client.request("POST", path).header("content-type", kind), body.into()).await;
    assert_eq!(
        reply.header("content-type") == "application/problem+json",
        reply.status != 200,
        "{client} {}",
        reply.status
    );
    reply.json().await
}

fn pointers(problem: &Value) -> Vec<String> {
    let errors = problem["errors"].as_array().unwrap().iter();
    let mut all = Vec::from_iter(
        errors
            .map(|error| format!("{}{}", error["in"].as_str().unwrap(), error["pointer"].as_str().unwrap())),
    );
    all.sort();
    all
}

#[tokio::test]
async fn a_body_is_checked_whether_it_is_small_large_or_streamed() {
    let host = shop().await;
    let large = json!({ "name": "a", "parts": vec![json!({ "name": "part" }); 40_000] });
    for client in host.clients().await {
        let send = async |body: Body| post(&client, "/m/echo", "Application/JSON; charset=utf-8", body).await;
        for good in [json!({ "name": "oats" }), large.clone()] {
            let text = good.to_string();
            assert!(send(text.clone().into()).await == (200, good.clone()), "{client}");
            assert!(
                send(streamed([text[..5].to_owned().into(), text[5..].to_owned().into()], None)).await
                    == (200, good)
            );
        }
        let (status, problem) =
            send(json!({ "parts": [{ "name": "UP" }], "a/b c": "x" }).to_string().into()).await;
        assert_eq!(
            (status, pointers(&problem)),
            (422, ["body#/a~1b%20c", "body#/name", "body#/parts/0/name"].map(String::from).into())
        );
        assert_eq!(send(large.to_string().replace("\"a\"", "7").into()).await.0, 422);
        for bad in ["", "{", "{}{}", &"[".repeat(1000)] {
            assert_eq!(send(bad.to_owned().into()).await.0, 400, "{client} {bad}");
        }
        assert_eq!(send(streamed(vec![vec![b' '; 60_000].into(); 20], None)).await.0, 413);
        assert_eq!(post(&client, "/m/echo", "text/plain", r#"{"name":"a"}"#).await.0, 415);
    }
}

#[tokio::test]
async fn parameters_are_typed_and_a_repeated_one_is_refused() {
    let host = shop().await;
    for client in host.clients().await {
        assert_eq!(
            client.get_with("/m/items/7?q=12&on=true&n=1&n=2&other", &[("x-page", "3")]).await.status,
            200
        );
        let (status, problem) =
            client.get_with("/m/items/0?on=yes&n=1&n=x", &[("x-page", "first")]).await.json().await;
        assert_eq!(
            (status, pointers(&problem).join(" ")),
            (422, "header#/X-Page path#/id query#/n/1 query#/on query#/q".into())
        );
        assert_eq!(client.get("/m/items/7?q=a&q=b").await.status, 422);
        assert_eq!(
            [client.get("/m/items/all").await.status, client.call("BREW", "/m/echo").await.status],
            [200, 422]
        );
        assert_eq!(client.call("HEAD", "/m/items/x?q=a").await.status, 422);
    }
}

#[tokio::test]
async fn the_document_has_the_routes_with_their_guards_and_follows_a_deploy() {
    let host = shop().await;
    for client in host.clients().await {
        let (_, document) = client.get("/m/openapi.json").await.json().await;
        let (paths, item) = (&document["paths"], json!({ "$ref": "#/components/schemas/schemas.item" }));
        assert_eq!(document["servers"], json!([{ "url": "/m" }]));
        assert_eq!(Vec::from_iter(paths.as_object().unwrap().keys()), ["/echo", "/items/{id}"]);
        assert_eq!(paths["/echo"]["post"]["requestBody"]["content"]["application/json"]["schema"], item);
        assert_eq!(paths["/echo"]["x-oai-additionalOperations"]["QUERY"]["summary"], "Repeat");
        assert_eq!(document["components"]["schemas"]["schemas.item"]["properties"]["parts"]["items"], item);
        let delete = &paths["/items/{id}"]["delete"];
        assert_eq!(
            [&delete["security"], &delete["parameters"][0]["name"]],
            [&json!([{ "bearer": ["admin"] }]), &json!("id")]
        );
        assert!(
            delete["responses"]["403"].is_object()
                && paths["/items/{id}"]["get"]["responses"]["422"].is_object()
        );
        assert!(client.get("/m/docs").await.text().await.contains("SwaggerUIBundle"));
        assert_eq!(client.get("/m/docs?openapi").await.json().await.1, document);
    }
    host.scratch.write("app0/hostler.toml", &MANIFEST.replace("Repeat", "Again"));
    host.run(&["deploy", "app0"]).await;
    assert_eq!(
        host.clients().await[0].get("/m/openapi.json").await.json().await.1["paths"]["/echo"]["post"]["summary"],
        "Again"
    );
}

fn checked_by(scratch: &Scratch, schema: &Value) -> String {
    scratch.write("app0/s.json", &schema.to_string());
    "name = 'a'\ncomponents.main.wasm = '@probe'\nroutes = [{ path = '/', handler = 'main' },\
     { path = '/echo', methods = ['POST'], handler = 'main', layers = [{ use = 'validate' }], describe.body = 's.json' }]"
        .into()
}

#[tokio::test]
async fn a_schema_that_is_wrong_or_leaves_the_app_is_refused() {
    let scratch = Scratch::new();
    scratch.write("outside.json", "{}");
    for (schema, wanted) in [
        (json!({ "$ref": "http://127.0.0.1:1/s.json" }), "outside the app"),
        (json!({ "$ref": "file:///etc/hostname" }), "outside the app"),
        (json!({ "$ref": "../outside.json" }), "outside the app"),
        (json!({ "$ref": "#/components/schemas/None" }), "no schema is named"),
        (json!({ "$ref": "#/x", "x": { "$ref": "#/x" } }), "no subschema"),
        (json!({ "x": { "$ref": "#/x" }, "title": "x-hostler-watch" }), "no subschema"),
        (
            (0..4).fold(json!({}), |inner, _| json!({ "anyOf": [inner], "unevaluatedProperties": false })),
            "nested 3 deep",
        ),
        (json!({ "type": "text" }), "not JSON Schema 2020-12"),
        (json!({ "pattern": "(?=a)" }), "not valid"),
    ] {
        scratch.write("app0/hostler.toml", &checked_by(&scratch, &schema));
        scratch.refuses(&["check", "app0"], &[wanted, "hostler.toml:3:"]).await;
    }
    for (more, wanted) in [
        ("layers = [{ use = 'validate' }]", "no route behind it has a schema"),
        ("describe.query.limit.type = 'integer'", "schemas of objects"),
        ("mcp = true", "no MCP endpoint"),
    ] {
        scratch.write(
            "app0/hostler.toml",
            &format!("name = 'a'\nroutes = [{{ path = '/', builtin = 'health', {more} }}]"),
        );
        scratch.refuses(&["check", "app0"], &[wanted]).await;
    }
}

#[tokio::test]
async fn a_costly_schema_neither_stalls_nor_crashes_the_host() {
    let chain = |length: usize, link: &dyn Fn(Value) -> Value, last: Value| {
        let links =
            (0..length).map(|n| (format!("d{n}"), link(json!({ "$ref": format!("#/$defs/d{}", n + 1) }))));
        json!({ "$ref": "#/$defs/d0", "$defs": Value::from_iter(links.chain([(format!("d{length}"), last)])) })
    };
    let doubling = chain(60, &|next| json!({ "anyOf": [next, next] }), json!({ "type": "string" }));
    let deep = chain(990, &|next| json!({ "not": { "not": next } }), json!({ "items": { "$ref": "#" } }));
    let demanding = json!({ "items": { "required": Vec::from_iter((0..1000).map(|n| n.to_string())) } });
    for schema in [doubling, deep, demanding, json!({ "allOf": [{ "$ref": "#" }], "type": "string" })] {
        let scratch = Scratch::new();
        let manifest = checked_by(&scratch, &schema);
        let host = Host::start_in(scratch, &[manifest], "workers = 1").await;
        let clients = host.clients().await;
        let checking = post(
            &clients[1],
            "/echo",
            "application/json",
            "[".repeat(120) + &"]".repeat(119) + &",{}".repeat(20_000) + "]",
        );
        let others = async {
            for _ in 0..10 {
                assert_eq!(tokio::time::timeout(ms(1500), clients[2].get("/")).await.unwrap().status, 200);
                tokio::time::sleep(ms(30)).await;
            }
        };
        assert!(matches!(tokio::join!(checking, others).0.0, 413 | 422));
        assert!(host.status("VmHWM") < 300_000, "{} KiB", host.status("VmHWM"));
        host.scratch.write("next/hostler.toml", "name = 'a'");
        host.run(&["deploy", "next"]).await;
        tokio::time::sleep(ms(200)).await;
        assert_eq!(clients[0].get("/").await.status, 404);
    }
}
