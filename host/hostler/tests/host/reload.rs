//! SIGHUP.

use rustix::process::Signal;

use crate::support::{Host, Protocol, Scratch, app};
use crate::tls::Authority;

#[tokio::test]
async fn sighup_applies_certificates_limits_and_layers_or_nothing() {
    let scratch = Scratch::new();
    let ca = Authority::new(&scratch, ".hostler/ca.pem");
    scratch.write("site.pem", &ca.issue("old.example"));
    let tls = "tls.certificates = [{ cert = 'site.pem', key = 'site.pem' }]";
    let host = Host::start_in(scratch.clone(), &[app("a", "probe", "")], tls).await;
    let open = host.target.clients("old.example").await;

    let layer = "layers = [{ component = 'p', with.name = 'new' }]\ncomponents.p.wasm = '@probe'";
    scratch.write("server.toml", &format!("{tls}\n{layer}\nlimits.body = '10B'\npool.instances = 9"));
    scratch.write("site.pem", "half written");
    host.signal(Signal::HUP);
    host.logs(&["nothing was reloaded"]).await;
    for client in host.target.clients("old.example").await {
        let reply = client.post("/echo", "over ten bytes").await;
        assert_eq!((reply.status, &*reply.header("x-trail")), (200, ""));
    }

    scratch.write("site.pem", &ca.issue("new.example"));
    host.signal(Signal::HUP);
    host.logs(&["reloaded, except for pool"]).await;
    for client in host.target.clients("new.example").await {
        assert_eq!(client.get("/").await.header("x-trail"), "new");
        assert_eq!(client.post("/echo", "over ten bytes").await.status, 413, "{client}");
    }
    assert!(host.target.connect(Protocol::Http3, "old.example").await.is_err());
    for client in &open[1..] {
        assert_eq!(client.get("/").await.text().await, "hello", "{client} was dropped");
    }
}
