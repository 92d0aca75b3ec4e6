//! What a tenant owns, and what it cannot reach.

use hostler::admin::{Client, Deploy};
use hostler::{Bundle, Folder, Report};
use http::Method;
use rustix::process::Signal;

use crate::support::{Host, Scratch, app, eventually};

/// What every protocol gets for `/config/v` at a host: the body of a 200, or else the status.
async fn answer(host: &Host, name: &str) -> String {
    let mut answers = Vec::new();
    for client in host.target.clients(name).await {
        let (status, text) = client.get("/config/v").await.outcome().await;
        answers.push(if status == 200 { text } else { status.to_string() });
    }
    answers.dedup();
    answers.join(" or ")
}

async fn refuses(host: &Host, tenant: &str, more: &str, wanted: &[&str]) {
    host.scratch.version("bad", "bad", more);
    host.scratch.refuses(&["deploy", "bad", "--tenant", tenant], wanted).await;
}

#[tokio::test]
async fn a_token_reaches_only_its_own_tenant() {
    let mut host = Host::start(&[], "admin = '127.0.0.1:0'").await;
    let url = host.says().await.strip_prefix("admin API on ").unwrap().to_owned();
    let token = host.run(&["tokens", "create", "ci", "--tenant", "rival"]).await.trim().to_owned();
    let rival = async |command: &[&str]| host.scratch.run_remote(&url, &token, command).await;
    host.deploy("secret", &["--tenant", "acme"]).await;
    for command in [&["logs", "shop"][..], &["remove", "shop"], &["rollback", "shop"], &["promote", "shop"]] {
        assert!(rival(command).await.unwrap_err().contains("the apps are none"), "{command:?}");
        let named = rival(&[command, &["--tenant", "acme"]].concat()).await;
        assert!(named.unwrap_err().contains("reaches only the tenant"), "{command:?}");
    }
    for command in [&["tenants", "set", "rival", "memory=1TiB"][..], &["tenants", "remove", "acme"]] {
        assert!(rival(command).await.unwrap_err().contains("only the operator"), "{command:?}");
    }
    assert!(rival(&["tokens", "list"]).await.unwrap_err().contains("only on the server"));

    // Knowing another's digests gets it nothing.
    let client = Client::remote(&url, &token, Some(&host.target.ca)).unwrap();
    let files = Bundle::read(&Folder::open(&host.scratch.path("next")).unwrap()).unwrap().listing();
    let stolen = client.call::<Report>(Method::POST, &["deploys"], "", &Deploy { files, canary: None }).await;
    assert!(stolen.unwrap_err().to_string().contains("upload it"));

    host.scratch.version("mine", "mine", "tenant = 'acme'");
    assert!(rival(&["deploy", "mine"]).await.unwrap().contains("//shop.rival.localhost:"));
    for listing in [rival(&["apps", "--json"]).await, rival(&["tenants"]).await].map(Result::unwrap) {
        assert!(
            listing.contains("rival") && !listing.contains("acme") && !listing.contains("default"),
            "{listing}"
        );
    }
    for (name, wanted) in [
        ("shop.acme.localhost", "secret"),
        ("shop.rival.localhost", "mine"),
        ("shop.localhost", "404"),
        ("localhost", "404"),
    ] {
        assert_eq!(answer(&host, name).await, wanted, "{name}");
    }
    host.scratch.refuses(&["logs", "shop"], &[r#""acme" and "rival" each have"#, "--tenant"]).await;

    // A name that is used again inherits nothing.
    host.run(&["tenants", "remove", "rival"]).await;
    host.run(&["tenants", "create", "rival"]).await;
    assert!(rival(&["apps"]).await.unwrap_err().contains("revoked"));
    assert_eq!(answer(&host, "shop.rival.localhost").await, "404");
    assert!(!host.run(&["deploy", "mine", "--tenant", "rival"]).await.contains("uploaded 0 B"));
    assert_eq!(host.run(&["logs", "shop", "--tenant", "rival"]).await.lines().count(), 1);
}

#[tokio::test]
async fn a_tenant_answers_only_at_hosts_that_it_is_granted() {
    let scratch = Scratch::new();
    let config = "domain = 'apps.example'";
    let own = format!("hosts = ['www.acme.example']\nconfig.v = 'own'\n{}", app("site", "probe", ""));
    let host = Host::start_in(scratch.clone(), &[own], config).await;
    refuses(
        &host,
        "acme",
        "hosts = ['acme.example']",
        &["may not answer at acme.example", "tenants set acme hosts="],
    )
    .await;
    refuses(&host, "acme", "mount = '/login'", &["only the operator mounts"]).await;
    host.run(&["tenants", "set", "acme", "hosts=Acme.Example, *.acme.example"]).await;
    for taken in
        ["acme.example", "*.example", "x.acme.example", "*.acme.apps.example", "a.future.apps.example"]
    {
        scratch
            .refuses(&["tenants", "set", "rival", &format!("hosts={taken}")], &["overlaps the hosts of"])
            .await;
    }
    for hosts in ["'*.acme.example'", "'shop.acme.apps.example'", "'*.apps.example'", "'site.localhost'"] {
        refuses(&host, "rival", &format!("hosts = [{hosts}]"), &["may not answer at"]).await;
    }
    refuses(&host, "acme", "hosts = ['www.acme.example']\nmount = '/x'", &["another tenant already answers"])
        .await;

    scratch.version("shop", "acme", "hosts = ['*.acme.example']");
    host.run(&["deploy", "shop", "--tenant", "acme"]).await;
    host.kill().await;
    let host = Host::start_in(scratch, &[], config).await;
    assert_eq!(answer(&host, "x.acme.example").await, "acme");
    host.run(&["tenants", "set", "acme", "hosts="]).await;
    assert_eq!(answer(&host, "x.acme.example").await, "404");
    assert_eq!(answer(&host, "shop.acme.apps.example").await, "acme");
}

#[tokio::test]
async fn ceilings_and_grants_bind_a_tenant_and_apply_to_what_is_running() {
    let host = Host::start(&[], "tenants = { max_memory = '32MiB', apps = 2 }").await;
    let deploy = async |name: &str, guest: &str, options: &str| {
        host.scratch.write("app/hostler.toml", &app(name, guest, options));
        host.scratch.run(&["deploy", "app", "--tenant", "acme"]).await
    };
    for limit in ["memory = '33MiB'", "cpu = '1m'", "timeout = '1h'"] {
        assert!(
            deploy("a", "probe", &format!("limits.{limit}"))
                .await
                .unwrap_err()
                .contains("over the tenant's ceiling")
        );
    }
    assert!(deploy("b", "wasi3", "").await.unwrap_err().contains("tenants set acme wasi3=true"));
    refuses(&host, "acme", "layers = [{ use = 'billing' }]", &["may not use \"billing\""]).await;
    host.scratch.refuses(&["tenants", "set", "acme", "memroy=1GiB"], &["unknown field `memroy`"]).await;

    host.run(&["tenants", "set", "acme", "wasi3=true"]).await;
    deploy("a", "probe", "").await.unwrap();
    deploy("b", "wasi3", "").await.unwrap();
    assert!(deploy("c", "probe", "").await.unwrap_err().contains("may have 2 apps"));
    let (a, b) = (host.clients_of("a.acme").await.remove(0), host.clients_of("b.acme").await.remove(0));
    assert_eq!([a.get("/allocate/64").await.status, b.get("/").await.status], [500, 200]);
    host.run(&["tenants", "set", "acme", "wasi3=", "max_memory=1GiB", "max_cpu=1s"]).await;
    assert_eq!([a.get("/allocate/40").await.status, b.get("/").await.status], [200, 403]);
    assert_eq!(a.get("/spin").await.status, 504);
    host.logs(&["app=acme/a", "limits.cpu of 1s"]).await;
    assert!(host.run(&["apps"]).await.contains("uses WASI 0.3"));
}

#[tokio::test]
async fn the_operators_layers_stay_on_and_keep_their_output_to_themselves() {
    let sign = |name: &str| format!("[{{ component = 'sign', with = {{ name = '{name}' }} }}]");
    let file = |name| {
        format!(
            "components.sign.wasm = '@probe'\nlayers = {}\ntenants.layers = {}",
            sign("server"),
            sign(name)
        )
    };
    let host = Host::start(&[app("own", "probe", "")], &file("all")).await;
    host.deploy(1, &["--tenant", "acme"]).await;
    host.run(&["tenants", "set", "acme", &format!("layers={}", sign("acme"))]).await;
    let trail = async |app| host.clients_of(app).await[2].get("/").await.header("x-trail");
    assert_eq!([trail("shop.acme").await, trail("own").await], ["acme,all,server", "server"]);
    host.scratch.write("server.toml", &file("reloaded"));
    host.signal(Signal::HUP);
    eventually("the reload", async || trail("shop.acme").await == "acme,reloaded,server").await;

    host.scratch
        .refuses(&["tenants", "set", "acme", "layers=[{ component = 'none' }]"], &["no component is named"])
        .await;
    host.run(&["tenants", "set", "acme", "layers=[{ component = 'sign', with = { mode = 'deny' } }]"]).await;
    assert_eq!(answer(&host, "shop.acme.localhost").await, "403");
    host.logs(&["component=sign", "denied"]).await;
    assert!(!host.run(&["logs", "shop"]).await.contains("sign"));
}
