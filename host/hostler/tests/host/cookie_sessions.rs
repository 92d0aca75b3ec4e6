//! Sessions in signed cookies.

use crate::support::client::Reply;
use crate::support::{CONTRACTS, Client, Host, app, eventually, layered};

fn manifest(name: &str, guest: &str, options: &str) -> String {
    format!("layers = [{{ use = 'session' {options} }}]\n{}", app(name, guest, ""))
}

fn cookie(reply: &Reply) -> String {
    reply.header("set-cookie").split(';').next().unwrap().into()
}

async fn session(client: &Client, cookie: &str) -> Option<String> {
    let fields = [("cookie", &*format!("other=1; {cookie}")), ("hostler-session", "forged")];
    let report = client.get_with("/inspect", &fields).await.text().await;
    report.lines().find_map(|line| line.strip_prefix("header:hostler-session=")).map(Into::into)
}

#[tokio::test]
async fn every_contract_sets_reads_and_clears_a_session_that_nobody_can_change() {
    let host = Host::start(&CONTRACTS.map(|guest| manifest(guest, guest, "")), "").await;
    for client in host.matrix().await {
        let reply = client.get("/login/kim").await;
        let (line, cookie) = (reply.header("set-cookie"), cookie(&reply));
        assert!(
            ["__Host-", "HttpOnly", "Secure", "SameSite=Lax", "Max-Age=6048"]
                .iter()
                .all(|part| line.contains(part)),
            "{client} {line}"
        );
        assert_eq!([reply.header("cache-control"), reply.header("hostler-set-session")], ["no-store", ""]);
        assert_eq!(session(&client, &cookie).await.as_deref(), Some("kim"), "{client}");
        // `a2lt` is "kim", and `cm9i` is "rob".
        for changed in
            [cookie.replace(".a2lt.", ".cm9i."), cookie.replace('=', "=9"), cookie[..cookie.len() - 1].into()]
        {
            assert_eq!(session(&client, &changed).await, None, "{client} {changed}");
        }
        let copied = client.get_with("/copy-headers", &[("hostler-set-session", "root")]).await;
        assert!(!copied.header("set-cookie").contains("session"), "{client}");
        assert!(
            client
                .get_with("/login/", &[("cookie", &cookie)])
                .await
                .header("set-cookie")
                .contains("Max-Age=0")
        );
        assert_eq!(client.get(&format!("/login/{}", "x".repeat(2801))).await.status, 500);
        assert!(client.get(&format!("/login/{}", "x".repeat(2800))).await.header("set-cookie").len() < 4096);
    }
}

#[tokio::test]
async fn a_session_is_bound_to_its_app_and_outlives_a_restart_and_a_rotation() {
    let host = Host::start(&["shop", "bank"].map(|name| manifest(name, "probe", ", cookie = 's'")), "").await;
    let first = cookie(&host.clients_of("shop").await[0].get("/login/kim").await);
    let scratch = host.scratch.clone();
    host.kill().await;
    let host = Host::serve(&scratch, &["app0", "app1"]).await;
    let (shop, bank) = (host.clients_of("shop").await.remove(1), host.clients_of("bank").await.remove(2));
    assert!(session(&shop, &first).await.is_some());

    scratch.write(
        "next/hostler.toml",
        &manifest("shop", "probe", ", cookie = 's', keys = ['NEW', 'SESSION_KEY']"),
    );
    host.run(&["deploy", "next"]).await;
    let second = cookie(&shop.get_with("/drip/1", &[("cookie", &first)]).await);
    host.run(&["secrets", "remove", "shop", "SESSION_KEY"]).await;
    assert_eq!([session(&shop, &first).await, session(&shop, &second).await], [None, Some("kim".into())]);

    for (app, name) in [("shop", "NEW"), ("bank", "SESSION_KEY")] {
        crate::secrets::set(&host, app, name, &"same".repeat(8)).await;
    }
    let shared = cookie(&shop.get("/login/kim").await);
    assert_eq!(
        [session(&shop, &shared).await.is_some(), session(&bank, &shared).await.is_some()],
        [true, false]
    );
    crate::secrets::set(&host, "bank", "SESSION_KEY", "short").await;
    assert_eq!(bank.get("/").await.status, 500);
}

#[tokio::test]
async fn a_session_expires_and_can_be_required() {
    let manifest = "name = 'main'\ncomponents.main.wasm = '@probe'\nroutes = [\
        { path = '/login/{who}', handler = 'main', layers = [{ use = 'session', max_age = '2s' }] },\
        { path = '/api', handler = 'main', layers = [{ use = 'session', required = true }] },\
        { path = '/page', handler = 'main', layers = [{ use = 'session', login = '/login' }] }]";
    let host = Host::with(manifest).await;
    let client = &host.clients().await[1];
    assert_eq!(client.get("/page").await.header("location"), "/login");
    let cookie = cookie(&client.get("/login/kim").await);
    let status = async || client.get_with("/api", &[("cookie", &cookie)]).await.status;
    assert_eq!(status().await, 200);
    eventually("it expires", async || status().await == 401).await;

    let host = layered("").await;
    assert_eq!(host.clients().await[0].get("/login/kim").await.status, 500);
    host.logs(&["no `session` layer"]).await;
}
