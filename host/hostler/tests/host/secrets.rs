//! Secrets reach their app's guests and upstreams, and nothing else.

use crate::data::{ask, shop};
use crate::support::{Host, Upstream, hostler};

const VALUE: &str = "open-sesame-4711";

pub async fn set(host: &Host, app: &str, name: &str, text: &str) {
    let file = std::fs::File::open(host.scratch.write("secret", text)).unwrap();
    let mut command = hostler();
    assert!(
        command
            .args(["secrets", "set", app, name])
            .current_dir(host.scratch.path(""))
            .stdin(file)
            .status()
            .await
            .unwrap()
            .success()
    );
}

#[tokio::test]
async fn a_secret_reaches_its_guests_and_upstreams_and_never_shows() {
    let api = Upstream::start().await;
    let headers = "headers.authorization = { secret = 'token', prefix = 'Bearer ' }";
    let (host, client) =
        shop(&format!("outbound = ['api']\n[upstreams.api]\nendpoints = ['{}']\n{headers}", api.url())).await;
    assert_eq!((client.get("/relay?http://api/").await.status, api.requests()), (500, 0));
    set(&host, "shop", "token", &format!("\u{feff}{VALUE}\r\n")).await;
    assert_eq!(ask(&client, "/secret/token", "").await, VALUE);
    client.get("/relay?http://api/").await.shows(&[&format!("header:authorization=Bearer {VALUE}")]).await;

    let (status, crash) = client.get("/blurt/token").await.outcome().await;
    host.logs(&["the secret is"]).await;
    let refusal = host.scratch.run(&["secrets", "set", "shop", "token", VALUE]).await.unwrap_err();
    assert_eq!((status, host.run(&["secrets", "list", "shop"]).await), (500, "token\n".into()));
    for text in [crash, refusal, host.log(), host.run(&["logs", "shop"]).await, host.run(&["apps"]).await] {
        assert!(!text.contains(VALUE), "{text}");
    }

    let scratch = host.scratch.clone();
    host.kill().await;
    let host = Host::serve(&scratch, &[]).await;
    let client = &host.clients_of("shop").await[0];
    assert_eq!(ask(client, "/secret/token", "").await, VALUE);
    host.scratch.write("app/hostler.toml", &crate::support::app("shop", "errand", ""));
    host.run(&["deploy", "app", "--tenant", "rival"]).await;
    assert_eq!(ask(&host.clients_of("shop.rival").await[0], "/secret/token", "").await, "none");
    host.run(&["secrets", "remove", "shop", "token"]).await;
    assert_eq!(ask(client, "/secret/token", "").await, "none");

    // With its own app gone, the operator still does not mean the tenant's.
    host.run(&["remove", "shop", "--purge"]).await;
    host.scratch.refuses(&["remove", "shop", "--purge"], &["shop"]).await;
    set(&host, "shop", "token", VALUE).await;
    assert_eq!(ask(&host.clients_of("shop.rival").await[0], "/secret/token", "").await, "none");
}
