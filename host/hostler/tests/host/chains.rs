//! Middleware of every contract, mixed in one chain.

use hostler::Body;

use crate::support::{CONTRACTS, Host, Scratch};

const COMPONENTS: &str = "components = { probe.wasm = '@probe', wasi2.wasm = '@wasi2', wasi3.wasm = '@wasi3', layer3.wasm = '@wasi3_layer' }";

fn probe(mode: &str, name: &str) -> String {
    format!("{{ component = 'probe', with = {{ mode = '{mode}', name = '{name}' }} }}")
}

/// An app for each contract's handler, behind `layers`.
async fn behind(layers: &[&str]) -> Host {
    let route = |handler| {
        format!("{{ path = '/{{*rest}}', handler = '{handler}', layers = [{}] }}", layers.join(","))
    };
    Host::start(
        &CONTRACTS.map(|name| format!("name = '{name}'\n{COMPONENTS}\nroutes = [{}]", route(name))),
        "",
    )
    .await
}

#[tokio::test]
async fn layers_run_from_the_server_inward() {
    let [server, app, outer, inner, route] =
        ["server", "app", "outer", "inner", "route"].map(|name| probe("sign", name));
    let manifest = format!(
        "name = 'a'\nlayers = [{app}]\n{COMPONENTS}
        [[groups]]\nprefix = '/v1'\nlayers = [{outer}]\ninclude = ['more/routes.toml']"
    );
    let scratch = Scratch::new();
    let included = format!(
        "prefix = '/shop'\nlayers = [{inner}]\n[[routes]]\npath = '/{{id}}'\nhandler = 'probe'\nlayers = [{route}]"
    );
    scratch.write("app0/more/routes.toml", &included);
    let host = Host::start_in(
        scratch,
        &[manifest],
        &format!("layers = [{server}]\ncomponents.probe.wasm = '@probe'"),
    )
    .await;
    for client in host.clients().await {
        let reply = client.get("/v1/shop/7").await;
        assert_eq!(reply.header("x-trail"), "route,inner,outer,app,server");
        let report = reply.shows(&["route=/v1/shop/{id}"]).await;
        let trail: Vec<_> = report.lines().filter_map(|line| line.strip_prefix("header:x-trail=")).collect();
        assert_eq!(trail, ["server", "app", "outer", "inner", "route"]);
        let unrouted = client.get("/v1/nothing").await;
        assert_eq!((unrouted.status, &*unrouted.header("x-trail")), (404, "app,server"));
    }
}

#[tokio::test]
async fn contracts_mix_and_bodies_pass_through_them() {
    let layer3 = "{ component = 'layer3' }";
    let host = behind(&[&probe("sign", "first"), layer3, layer3, &probe("sign", "last")]).await;
    for client in host.matrix().await {
        let reply = client.get("/inspect").await;
        assert_eq!(
            (&*reply.header("x-trail"), reply.header("x-wasi3-layer").contains("out")),
            ("last,first", true)
        );
        reply.shows(&["header:x-wasi3-layer=in", "header:x-trail=last"]).await;
        assert_eq!(
            client.send(client.request("GET", "/").header("x-deny", "1"), Body::empty()).await.status,
            403
        );
        crate::bodies::echoes_with_trailers(&client, "/echo").await;
        assert!(client.get("/trap-after-head").await.bytes().await.is_err(), "{client}");
        let failed = client.get("/trap").await;
        assert_eq!((failed.status, &*failed.header("x-trail")), (500, "last,first"));
        assert_eq!(failed.header("x-request-id").len(), 16);
    }
}

#[tokio::test]
async fn facts_survive_a_wasi_layer_and_cannot_be_forged() {
    let host = behind(&[&probe("login", "ada"), "{ component = 'layer3' }"]).await;
    for client in host.matrix().await {
        let report = client.get("/inspect").await.text().await;
        assert!(
            report.matches("peer=127.0.0.1:").count() == 1 && !report.contains("forged"),
            "{client}: {report}"
        );
    }
    for client in host.clients_of("probe").await {
        client.get("/inspect/x").await.shows(&["user=ada", r#"params=[("rest", "inspect/x")]"#]).await;
    }
}

#[tokio::test]
async fn a_middleware_may_retry_hurry_or_replace_the_body() {
    let host = behind(&[&probe("shout", ""), &probe("retry", "/inspect")]).await;
    for client in host.matrix().await {
        client.get("/trap").await.shows(&["target=/inspect"]).await;
        assert_eq!(client.post("/echo", "quiet").await.text().await, "QUIET!", "{client}");
    }
    let host = behind(&[&probe("hurry", "")]).await;
    for client in host.matrix().await {
        assert_eq!(client.get("/sleep/20000").await.status, 504, "{client}");
    }
    host.logs(&["an outer layer gave up"]).await;
}

#[tokio::test]
async fn an_app_layer_rewrites_before_routing_and_its_path_is_normalised() {
    let manifest = format!(
        "name = 'a'\nlayers = [{}]\n{COMPONENTS}\nroutes = [{{ path = '/inspect', handler = 'probe' }}]",
        probe("rewrite", "/x/..//%69nspect?q")
    );
    let host = Host::with(&manifest).await;
    for client in host.clients().await {
        client
            .get("/anything")
            .await
            .shows(&["target=/inspect?q", "route=/inspect", "authority=localhost"])
            .await;
    }
}
