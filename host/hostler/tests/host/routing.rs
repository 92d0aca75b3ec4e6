//! Which app and which route a request reaches.

use crate::support::{Host, Scratch, app};

fn routes(extra: &str, routes: &[(&str, &str)]) -> String {
    let route = |(path, more): &(&str, &str)| format!("[[routes]]\npath = '{path}'\nhandler = 'p'\n{more}\n");
    format!(
        "name = 'a'\n{extra}\ncomponents.p.wasm = '@probe'\n{}",
        routes.iter().map(route).collect::<String>()
    )
}

#[tokio::test]
async fn a_literal_beats_a_parameter_which_beats_a_wildcard() {
    let paths = ["/a/{x}/c", "/a/b/{*r}", "/a/{x}", "/a/{*rest}", "/café", "/q/b/c", "/q/{x}/d"];
    let group = "groups = [{ prefix = '/g/{n}', routes = [{ path = '/', handler = 'p' }] }]";
    let host = Host::with(&routes(group, &paths.map(|path| (path, "")))).await;
    for client in host.clients().await {
        for (path, route, params) in [
            ("/a/b/c", "/a/b/{*r}", r#"[("r", "c")]"#),
            ("/a/b", "/a/b/{*r}", r#"[("r", "")]"#),
            ("/a/z/c", "/a/{x}/c", r#"[("x", "z")]"#),
            ("/a/1%2F2%20", "/a/{x}", r#"[("x", "1/2 ")]"#),
            ("/a/z/y/", "/a/{*rest}", r#"[("rest", "z/y/")]"#),
            ("/a", "/a/{*rest}", r#"[("rest", "")]"#),
            ("/q/b/d", "/q/{x}/d", r#"[("x", "b")]"#),
            ("/caf%c3%a9", "/café", "[]"),
            ("/g/1", "/g/{n}", r#"[("n", "1")]"#),
            ("/g/1/", "/g/{n}", r#"[("n", "1")]"#),
        ] {
            client.get(path).await.shows(&[&format!("route={route}"), &format!("params={params}")]).await;
        }
        assert_eq!(client.get("/q/b").await.status, 404);
    }
}

#[tokio::test]
async fn methods_choose_among_routes_and_head_follows_get() {
    let table = [
        ("/x", "methods = ['put', 'GET']\nwith.name = 'first'"),
        ("/x", "methods = ['QUERY']\nwith.name = 'second'"),
        ("/{*any}", ""),
    ];
    let host = Host::with(&routes("", &table)).await;
    for client in host.clients().await {
        client.call("PUT", "/x").await.shows(&["name=first"]).await;
        client.call("QUERY", "/x").await.shows(&["name=second"]).await;
        let (head, get) = (client.call("HEAD", "/x").await, client.get("/x").await);
        assert_eq!(
            (head.status, head.header("content-length")),
            (200, get.header("content-length")),
            "{client}"
        );
        let refused = client.call("DELETE", "/x").await;
        assert_eq!((refused.status, &*refused.header("allow")), (405, "GET, HEAD, PUT, QUERY"));
    }
}

#[tokio::test]
async fn an_app_may_replace_404_and_405() {
    let host = Host::with(&routes(
        "not_found = 'p'\nmethod_not_allowed = 'p'",
        &[("/status/{n}", "methods = ['PUT']")],
    ))
    .await;
    for client in host.clients().await {
        client.get("/nowhere").await.shows(&["target=/nowhere", "route="]).await;
        let refused = client.get("/status/405").await;
        assert_eq!(refused.header("allow"), "PUT");
        assert_eq!(refused.outcome().await, (405, "body".into()));
    }
}

#[tokio::test]
async fn no_spelling_slips_past_a_guarded_subtree() {
    let guard = "layers = [{ component = 'p', with.mode = 'deny' }]";
    let host = Host::with(&routes("", &[("/admin/{*rest}", guard), ("/@me", guard), ("/{*rest}", "")])).await;
    for client in host.clients().await {
        for path in [
            "/admin",
            "/admin/",
            "//admin",
            "/x/../admin",
            "/%61dmin",
            "/x/%2E%2e/admin/y",
            "/./admin",
            "/%40me",
        ] {
            assert_eq!(client.get(path).await.status, 403, "{client} {path}");
        }
        for path in ["/x/..%2Fadmin", "/admin%2fsecret", "/%2Fadmin", "/admin%5Cx"] {
            assert_eq!(client.get(path).await.status, 400, "{client} {path}");
        }
        client.get("/files/a%2Fb").await.shows(&["target=/files/a%2Fb"]).await;
        client.get("//x/./y/../%7a?a=/../b").await.shows(&["target=/x/z?a=/../b"]).await;
    }
}

#[tokio::test]
async fn hosts_and_mounts_choose_the_app() {
    let named =
        |name: &str, claim: &str| format!("{claim}\n{}[config]\nme = '{name}'", app(name, "probe", ""));
    let apps = [
        named("shop", "hosts = ['Shop.Example', '*.shop.example']"),
        named("api", "hosts = ['shop.example']\nmount = '/api/'"),
        named("docs", "mount = '/docs'"),
        named("first", ""),
        named("second", ""),
    ];
    let host = Host::start(&apps, "").await;
    for (name, path, app) in [
        ("shop.example", "", "shop"),
        ("SHOP.example", "/api", "api"),
        ("eu.shop.example", "", "shop"),
        ("other.example", "", "first"),
        ("other.example", "/docs", "docs"),
        ("second.localhost", "", "second"),
        ("api.localhost", "", "api"),
    ] {
        for client in host.target.clients(name).await {
            assert_eq!(client.get(&format!("{path}/config/me")).await.text().await, app, "{client}");
        }
    }
    for client in host.clients().await {
        client.get("/docs/x?y").await.shows(&["target=/x?y", "mount=/docs"]).await;
        client.get("/docsx").await.shows(&["target=/docsx", "mount="]).await;
    }
}

#[tokio::test]
async fn check_lists_each_route_with_its_methods_and_its_chain() {
    let group = "groups = [{ prefix = '/g', layers = [{ use = 'etag' }], routes = [{ path = '/{n}', handler = 'p' }] }]";
    let scratch = Scratch::new();
    scratch.write("app/hostler.toml", &routes(group, &[("/x", "methods = ['PUT']")]));
    let report = scratch.run(&["check", "app"]).await.unwrap();
    let rows = Vec::from_iter(report.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    for row in ["PUT /x p", "* /g/{n} etag (built in) → p"] {
        assert!(rows.contains(&row.into()), "wanted {row:?} in:\n{report}");
    }
}
