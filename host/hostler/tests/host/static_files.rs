//! Routes that serve a folder.

use crate::support::{Host, Scratch, pattern};

const MANIFEST: &str = "name = 'site'\nmount = '/m'\nroutes = [\
    { path = '/assets/{*file}', static = 'public', with = { cache = 'max-age=60' } },\
    { path = '/spa/{*file}', static = 'public', with = { fallback = 'index.html' } },\
    { path = '/robots.txt', static = 'public/a b.txt' }]";

async fn site() -> Host {
    let scratch = Scratch::new();
    for name in [
        "index.html",
        "docs/index.html",
        "a b.txt",
        "app.js",
        "app.js.br",
        "app.js.gz",
        ".env",
        ".git/config",
        "../secret.txt",
    ] {
        scratch.write(&format!("app0/public/{name}"), name);
    }
    scratch.write_bytes("app0/public/big.bin", &pattern(3_000_000));
    Host::start_in(scratch, &[MANIFEST.into()], "").await
}

#[tokio::test]
async fn files_indexes_and_fallbacks_are_served_and_nothing_else() {
    let host = site().await;
    for client in host.clients().await {
        for (path, text, kind, cache) in [
            ("/assets/a%20b.txt", "a b.txt", "text/plain", "max-age=60"),
            ("/robots.txt", "a b.txt", "text/plain", "no-cache"),
            ("/assets/app.js", "app.js", "text/javascript", "max-age=60"),
            ("/assets/", "index.html", "text/html", "no-cache"),
            ("/assets/docs/", "docs/index.html", "text/html", "no-cache"),
            ("/spa/orders/7", "index.html", "text/html", "no-cache"),
        ] {
            let reply = client.get(&format!("/m{path}")).await;
            assert_eq!(
                [reply.header("content-type"), reply.header("cache-control")],
                [&format!("{kind}; charset=utf-8"), cache]
            );
            assert_eq!(reply.text().await, text, "{client} {path}");
        }
        assert_eq!(client.get("/m/assets/docs?a=1").await.header("location"), "/m/assets/docs/?a=1");
        assert_eq!(client.call("HEAD", "/m/assets/big.bin").await.header("content-length"), "3000000");
        assert_eq!(client.call("POST", "/m/assets/app.js").await.status, 405);
        for path in [
            ".env",
            ".git/config",
            "%2eenv",
            "../secret.txt",
            "..%2Fsecret.txt",
            "%2e%2e/hostler.toml",
            "..%5Csecret.txt",
            "app.js/",
            "none",
        ] {
            assert!(
                matches!(client.get(&format!("/m/assets/{path}")).await.status, 400 | 404),
                "{client} {path}"
            );
        }
        assert_eq!(client.get("/m/spa/missing.js").await.status, 404);
    }
}

#[tokio::test]
async fn ranges_conditions_and_precompressed_variants() {
    let (host, path) = (site().await, "/m/assets/big.bin");
    for client in host.clients().await {
        let whole = client.get(path).await;
        let tag = whole.header("etag");
        assert!(whole.bytes().await.unwrap() == pattern(3_000_000));
        for (fields, status, extent, length) in [
            (vec![("range", "bytes=251-260")], 206, "bytes 251-260/3000000", 10),
            (vec![("range", "bytes=251-260"), ("if-range", &tag)], 206, "bytes 251-260/3000000", 10),
            (vec![("range", "bytes=251-260"), ("if-range", "\"old\"")], 200, "", 3_000_000),
            (vec![("range", "bytes=3000000-")], 416, "bytes */3000000", 0),
            (vec![("if-none-match", &tag)], 304, "", 0),
        ] {
            let reply = client.get_with(path, &fields).await;
            assert_eq!(
                (reply.status, &*reply.header("content-range")),
                (status, extent),
                "{client} {fields:?}"
            );
            assert!(reply.bytes().await.unwrap() == pattern(length));
        }
        let mut tags = std::collections::HashSet::new();
        for (accepted, coding, text) in
            [("gzip, br", "br", "app.js.br"), ("gzip", "gzip", "app.js.gz"), ("zstd", "", "app.js")]
        {
            let reply = client.get_with("/m/assets/app.js", &[("accept-encoding", accepted)]).await;
            assert_eq!([reply.header("content-encoding"), reply.header("vary")], [coding, "Accept-Encoding"]);
            assert!(
                tags.insert(reply.header("etag"))
                    && reply.header("content-type").starts_with("text/javascript")
            );
            assert_eq!(reply.text().await, text);
        }
    }
}

#[tokio::test]
async fn a_link_anywhere_in_the_folder_is_refused() {
    let scratch = Scratch::new();
    scratch.write("app/hostler.toml", "name = 'a'\nroutes = [{ path = '/{*file}', static = 'public' }]");
    scratch.write("app/public/deep/index.html", "");
    std::os::unix::fs::symlink(scratch.path(""), scratch.path("app/public/deep/out")).unwrap();
    scratch.refuses(&["check", "app"], &["deep/out is a link"]).await;
    for folder in ["..", ".", "/etc"] {
        scratch.write(
            "app/hostler.toml",
            &format!("name = 'a'\nroutes = [{{ path = '/{{*file}}', static = '{folder}' }}]"),
        );
        scratch.refuses(&["check", "app"], &["is not a folder of the app"]).await;
    }
}

#[tokio::test]
async fn a_link_on_the_way_to_the_folder_is_refused_and_one_to_the_app_is_not() {
    let scratch = Scratch::new();
    scratch.write("outside/public/a.txt", "");
    scratch.write("app/public/a.txt", "");
    for (link, target) in [("app/via", "outside"), ("current", "app")] {
        std::os::unix::fs::symlink(scratch.path(target), scratch.path(link)).unwrap();
    }
    let serving = |path| format!("name = 'a'\nroutes = [{{ path = '/{{*file}}', static = '{path}' }}]");
    let listing = "name = 'a'\nfiles = ['via/public']".into();
    for manifest in [serving("via/public"), serving("via/public/a.txt"), serving("via/"), listing] {
        scratch.write("app/hostler.toml", &manifest);
        scratch.refuses(&["check", "app"], &["via is a link"]).await;
    }
    scratch.write("app/hostler.toml", &serving("public"));
    scratch.run(&["check", "current"]).await.unwrap();
}
