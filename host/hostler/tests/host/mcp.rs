//! The MCP endpoint in both revisions. The protocol's own conformance suite runs in host/interop.

use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::auth::Issuer;
use crate::support::client::Reply;
use crate::support::{Client, Host, eventually, ms};

const CURRENT: &str = "2026-07-28";

fn manifest(top: &str, routes: &str) -> String {
    format!(
        "name = 'tools'\n{top}\ncomponents = {{ tools.wasm = '@tools', probe.wasm = '@probe' }}\n\
         routes = [{{ path = '/mcp', builtin = 'mcp', with.origins = ['https://friend.example'] }}, {routes}]"
    )
}

struct Caller {
    client: Client,
    fields: Vec<(&'static str, String)>,
    has_session: bool,
}

impl Caller {
    /// One for each protocol and revision.
    async fn all(host: &Host, token: Option<&str>) -> Vec<Self> {
        let (mut all, fields) =
            (Vec::new(), Vec::from_iter(token.map(|token| ("authorization", format!("Bearer {token}")))));
        for client in host.clients().await {
            all.push(Self { client: client.clone(), fields: fields.clone(), has_session: false });
            let mut caller = Self { client, fields: fields.clone(), has_session: true };
            let reply = caller
                .send(
                    "initialize",
                    json!({ "protocolVersion": "2025-11-25", "capabilities": { "elicitation": {} } }),
                )
                .await;
            caller.fields.push(("mcp-session-id", reply.header("mcp-session-id")));
            all.push(caller);
        }
        all
    }

    async fn post(&self, message: Value, more: &[(&str, &str)]) -> Reply {
        let fields = self.fields.iter().map(|(name, value)| (*name, &**value)).chain(more.iter().copied());
        let head =
            fields.fold(self.client.request("POST", "/mcp"), |head, (name, value)| head.header(name, value));
        self.client.send(head.header("content-type", "application/json"), message.to_string().into()).await
    }

    async fn send(&self, method: &str, mut params: Value) -> Reply {
        let (name, mut more) =
            (params["name"].as_str().or(params["uri"].as_str()).map(String::from), Vec::new());
        if !self.has_session {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = CURRENT.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({ "elicitation": {} });
            more.extend([("mcp-protocol-version", CURRENT), ("mcp-method", method)]);
            more.extend(name.as_deref().map(|name| ("mcp-name", name)));
        }
        self.post(json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params }), &more).await
    }

    /// Whether it is an error, and its text.
    async fn call(&self, name: &str, arguments: Value) -> (bool, String) {
        let (_, message) =
            self.send("tools/call", json!({ "name": name, "arguments": arguments })).await.json().await;
        let text = message["result"]["content"][0]["text"]
            .as_str()
            .unwrap_or_else(|| panic!("{} {message}", self.client));
        (message["result"]["isError"] == true, text.into())
    }

    async fn without_body(&self, method: &str) -> Reply {
        self.client
            .call_with(
                method,
                "/mcp",
                &Vec::from_iter(self.fields.iter().map(|(name, value)| (*name, &**value))),
            )
            .await
    }

    async fn listen(&self, uri: &str) -> Events {
        if self.has_session {
            self.send("resources/subscribe", json!({ "uri": uri })).await.text().await;
            return Events::of(self.without_body("GET").await);
        }
        let wanted = json!({ "notifications": { "toolsListChanged": true, "resourceSubscriptions": [uri] } });
        let mut events = Events::of(self.send("subscriptions/listen", wanted).await);
        assert_eq!(events.next().await.unwrap()["method"], "notifications/subscriptions/acknowledged");
        events
    }
}

struct Events(Reply, String);

impl Events {
    fn of(reply: Reply) -> Self {
        assert_eq!(reply.header("content-type"), "text/event-stream");
        Self(reply, String::new())
    }

    async fn next(&mut self) -> Option<Value> {
        while !self.1.contains("\n\n") {
            let frame = tokio::time::timeout(ms(20_000), self.0.body.frame()).await.unwrap()?.unwrap();
            self.1 += str::from_utf8(frame.data_ref()?).unwrap();
        }
        let event = String::from_iter(self.1.drain(..self.1.find("\n\n").unwrap() + 2));
        Some(event.split_once("data: ").unwrap().1.parse().unwrap())
    }
}

#[tokio::test]
async fn a_guests_tools_resources_and_prompts_answer_and_its_faults_stay_in_the_log() {
    let host = Host::with(&manifest("", "")).await;
    for caller in Caller::all(&host, None).await {
        let ask = async |method, params| caller.send(method, params).await.json().await.1;
        assert_eq!(ask("tools/list", json!({})).await["result"]["tools"][0]["name"], "test_simple_text");
        assert_eq!(caller.call("test_simple_text", json!({})).await, (false, "hello".into()));
        assert_eq!(
            caller.call("test_error_handling", json!({})).await,
            (true, "Bad Request: not today".into())
        );
        let unfit = caller.call("locate", json!({})).await;
        assert!(unfit.0 && unfit.1.contains("#/region"), "{unfit:?}");
        let mistyped = ask("tools/call", json!({ "name": 1 })).await;
        assert_eq!([&mistyped["id"], &mistyped["error"]["code"]], [7, -32602]);
        let trapped = ask("tools/call", json!({ "name": "trap" })).await;
        assert!(trapped["error"]["code"] == -32603 && !trapped.to_string().contains("secret"), "{trapped}");
        assert_eq!(
            ask("resources/read", json!({ "uri": "test://template/9/data" })).await["result"]["contents"][0]
                ["text"],
            r#"{"id":"9"}"#
        );
        assert_eq!(
            ask("resources/read", json!({ "uri": "test://template/9" })).await["error"]["code"],
            if caller.has_session { -32002 } else { -32602 }
        );
        assert_eq!(
            ask("prompts/get", json!({ "name": "test_prompt_with_arguments" })).await["error"]["code"],
            -32602
        );

        let mut events = Events::of(
            caller
                .send(
                    "tools/call",
                    json!({ "name": "test_tool_with_progress", "_meta": { "progressToken": "p" } }),
                )
                .await,
        );
        for done in [0.0, 50.0, 100.0] {
            assert_eq!(events.next().await.unwrap()["params"]["progress"], done, "{}", caller.client);
        }
        assert!(events.next().await.unwrap()["id"] == 7 && events.next().await.is_none());
    }
    host.logs(&["component=tools", "a secret reason"]).await;
}

#[tokio::test]
async fn input_is_asked_for_in_each_revisions_way_and_state_cannot_be_changed() {
    let (host, name) = (Host::with(&manifest("", "")).await, "test_input_required_result_elicitation");
    let answer = json!({ "action": "accept", "content": { "name": "Kim" } });
    for caller in Caller::all(&host, None).await {
        let first = caller.send("tools/call", json!({ "name": name })).await;
        let last = if caller.has_session {
            let mut events = Events::of(first);
            let id = events.next().await.unwrap()["id"].clone();
            assert_eq!(
                caller.post(json!({ "jsonrpc": "2.0", "id": id, "result": answer }), &[]).await.status,
                202
            );
            events.next().await.unwrap()
        } else {
            let state = first.json().await.1["result"]["requestState"].as_str().unwrap().to_owned();
            let again = async |name, state| {
                let params =
                    json!({ "name": name, "requestState": state, "inputResponses": { "user_name": answer } });
                caller.send("tools/call", params).await.json().await.1
            };
            for (name, state) in [(name, format!("9{state}")), ("test_elicitation", state.clone())] {
                assert_eq!(again(name, state).await["error"]["code"], -32602);
            }
            again(name, state).await
        };
        assert!(last["result"]["content"][0]["text"].as_str().unwrap().contains("Kim"), "{last}");
    }
}

#[tokio::test]
async fn cancelling_or_leaving_stops_the_guest() {
    let host =
        Host::with(&manifest("", "{ path = '/metrics', builtin = 'metrics', with.server = true }")).await;
    for caller in Caller::all(&host, None).await {
        let busy = async |count| {
            caller.client.get("/metrics").await.text().await.contains(&format!("slots_busy {count}"))
        };
        let mut events = Events::of(
            caller.send("tools/call", json!({ "name": "endless", "_meta": { "progressToken": 1 } })).await,
        );
        assert!(events.next().await.is_some() && busy(1).await);
        if caller.has_session {
            caller.post(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 7 } }), &[]).await;
            while let Some(message) = events.next().await {
                assert!(message["id"].is_null(), "{message}");
            }
        }
        drop(events);
        eventually("the slot is free", async || busy(0).await).await;
    }
}

#[tokio::test]
async fn listeners_hear_of_changes_and_deploys_and_sessions_outlast_those() {
    let host = Host::with(&manifest("", "")).await;
    let (callers, mut streams) = (Caller::all(&host, None).await, Vec::new());
    for caller in &callers {
        streams.push(caller.listen("test://static-text").await);
    }
    callers[0].call("touch", json!({})).await;
    host.scratch.write(
        "next/hostler.toml",
        &manifest(
            "",
            "{ path = '/', methods = ['GET'], handler = 'probe', describe.name = 'new', mcp = true }",
        ),
    );
    host.run(&["deploy", "next"]).await;
    for (caller, events) in callers.iter().zip(&mut streams) {
        assert_eq!(events.next().await.unwrap()["params"]["uri"], "test://static-text");
        assert_eq!(events.next().await.unwrap()["method"], "notifications/tools/list_changed");
        assert_eq!(caller.call("new", json!({})).await.1, "hello");
    }
    assert_eq!(callers[1].without_body("DELETE").await.status, 204);
    assert_eq!(callers[1].send("ping", json!({})).await.status, 404);
    host.run(&["remove", "tools"]).await;
    for events in &mut streams {
        while events.next().await.is_some() {}
    }
}

#[tokio::test]
async fn a_foreign_origin_is_refused_even_under_its_own_name() {
    let host = Host::with(&manifest("", "")).await;
    for (name, origin, status) in [
        ("localhost", "https://localhost", 200),
        ("localhost", "https://friend.example", 200),
        ("localhost", "https://evil.example", 403),
        ("localhost", "null", 403),
        ("evil.example", "https://evil.example", 403),
    ] {
        for client in host.target.clients(name).await {
            let caller = Caller { client, fields: vec![("origin", origin.into())], has_session: false };
            assert_eq!(
                caller.send("tools/list", json!({})).await.status,
                status,
                "{} from {origin}",
                caller.client
            );
        }
    }
}

#[tokio::test]
async fn a_route_as_a_tool_meets_its_own_auth_limits_and_validation() {
    let issuer = Issuer::start().await;
    let routes = "{ path = '/admin', methods = ['GET'], handler = 'probe', scopes = ['admin'], describe.name = 'admin', mcp = true },\
        { path = '/', methods = ['GET'], handler = 'probe', describe.name = 'rare', mcp = true, layers = [{ use = 'rate-limit', limit = 1, per = '1h' }] },\
        { path = '/find/hidden', handler = 'probe' },\
        { path = '/again', methods = ['POST'], builtin = 'mcp', describe = { name = 'again', body = {} }, mcp = true },\
        { path = '/find/{id}', methods = ['GET'], handler = 'probe', describe = { name = 'find', query.properties.q = {} }, mcp = true },\
        { path = '/echo', methods = ['POST'], handler = 'probe', describe = { name = 'echo', body.properties.n.maximum = 9 }, mcp = true }";
    let host =
        Host::with(&manifest(&format!("layers = [{}, {{ use = 'validate' }}]", issuer.layer("")), routes))
            .await;
    let mut callers = Caller::all(&host, Some(&issuer.token(json!({ "sub": "kim" })))).await;
    assert_eq!(
        callers[0].client.get_with("/", &[("authorization", &callers[0].fields[0].1)]).await.status,
        200
    );
    for caller in &callers {
        assert!(caller.call("whoami", json!({})).await.1.contains(r#""sub":"kim""#));
        assert_eq!(caller.call("echo", json!({ "n": 9 })).await, (false, r#"{"n":9}"#.into()));
        let found = caller.call("find", json!({ "id": "a/b?c", "q": "x&y=z" })).await.1;
        assert!(found.contains("target=/find/a%2Fb%3Fc?q=x%26y%3Dz\n") && found.contains("kim"), "{found}");
        for (name, arguments, wanted) in [
            ("admin", json!({}), "403"),
            ("find", json!({ "id": "hidden" }), "404"),
            ("again", json!({ "body": {} }), "cannot call an MCP endpoint"),
            ("rare", json!({}), "429"),
            ("echo", json!({ "n": 10 }), "422"),
            ("find", json!({ "id": ".." }), "part of a path"),
            ("find", json!({ "id": "../admin" }), "hides .."),
        ] {
            let (is_error, text) = caller.call(name, arguments).await;
            assert!(is_error && text.contains(wanted), "{} {name}: {text}", caller.client);
        }
    }
    callers[1].fields[0].1 = format!("Bearer {}", issuer.token(json!({ "sub": "rob" })));
    assert_eq!(callers[1].send("ping", json!({})).await.status, 404);

    let (client, path) = (&callers[2].client, "/.well-known/oauth-protected-resource/mcp");
    assert_eq!(
        client.post("/mcp", "{}").await.header("www-authenticate"),
        format!(r#"Bearer resource_metadata="https://localhost{path}""#)
    );
    let (_, metadata) = client.get(path).await.json().await;
    assert_eq!(
        [&metadata["resource"], &metadata["authorization_servers"][0]],
        ["https://localhost/mcp", &*issuer.server.url()]
    );
}
