//! Fuzzes a deploy's listing: a bundle has just what is listed, from the caller's own uploads, and publishes nothing else.

use hostler_sandbox::Sandbox;
use hostler_store::Tenant;

use super::*;
use crate::Config;
use crate::admin::Deploy;
use crate::manifest::fuzz::fuzzer::{self, Rng, mutate, phrase, pick};
use crate::tenants::Estate;

/// The last is another tenant's.
const CONTENTS: [&str; 4] =
    ["name = 'a'\nroutes = [{ path = '/{*p}', static = 'public' }]", "", "text", "theirs"];
const PARTS: &[&str] =
    &["/", "/", "a", "b.txt", ".", "..", ".env", ".well-known", "public", "\\", "é", "\0", "-", "0"];
const WORDS: &[&str] =
    &["\"", ",", ":", "{", "}", "/", "../", "\\u0000", "\\ud800", "%", "_", "'", "A", "null"];

async fn listing(rng: &mut Rng, store: &Store, account: &Account) -> &'static str {
    let mut written = Listing::from([(Bundle::MANIFEST.into(), digest(CONTENTS[0].as_bytes()))]);
    for _ in 0..rng.usize(..6) {
        let path = pick(rng, &["public/", "public/", "public", ""]).to_owned() + &phrase(rng, PARTS, 5);
        let content = if rng.u8(..12) == 0 { CONTENTS[3] } else { pick(rng, &CONTENTS[..3]) };
        written.insert(path, digest(content.as_bytes()));
    }
    let mut json = serde_json::to_vec(&Deploy { files: written.clone(), canary: None }).unwrap();
    let is_damaged = mutate(rng, &mut json, WORDS);
    let parsed = serde_json::from_slice(&json).ok().map(|deploy: Deploy| deploy.files);
    assert!(is_damaged || parsed.as_ref() == Some(&written));
    let Some(listed) = parsed else { return "not a listing" };

    let caller = pick(rng, &[Caller::OPERATOR, Caller::tenant("acme").unwrap()]);
    let own = &CONTENTS[..if caller.name().is_some() { 3 } else { 4 }];
    let is_own =
        listed.values().all(|wanted| own.iter().any(|content| digest(content.as_bytes()) == *wanted));
    let bundle = match Bundle::fetch(store, &listed, &caller, account).await {
        Ok(bundle) => bundle,
        Err(problem) => {
            assert!(!is_own && problem.to_string().contains("does not have the content"), "{problem}");
            return "not uploaded";
        }
    };
    assert!(is_own && bundle.listing() == listed, "{listed:?}");
    assert!(bundle.files.values().all(|(claimed, content)| digest(content) == *claimed));

    let is_public = |path: &&String| {
        path.split('/').next() == Some("public")
            && path.split('/').all(|part| !part.starts_with('.') || part == ".well-known")
    };
    let public = Vec::from_iter(listed.keys().filter(is_public));
    match Manifest::load(&bundle).map(|manifest| manifest.read_files(&bundle)) {
        Ok(Ok(files)) => assert_eq!(Vec::from_iter(files.keys()), public),
        Ok(Err(problem)) => {
            assert!(public.is_empty() && problem.to_string().contains("no files"), "{problem}")
        }
        Err(problem) => assert!(is_damaged && problem.to_string().starts_with("error: "), "{problem}"),
    }
    "fetched"
}

#[test]
fn fuzz_upload_listings() {
    let (runtime, folder) = (tokio::runtime::Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let (_inside, config) = (runtime.enter(), Config::default());
    let store = runtime.block_on(async {
        let store = Store::open(folder.path(), &Default::default()).await.unwrap();
        for (name, contents) in [("acme", &CONTENTS[..3]), ("other", &CONTENTS[2..])] {
            store.save_tenant(Tenant { name: name.into(), terms: String::new() }).await.unwrap();
            for content in contents {
                store.put(name.into(), Bytes::from(*content), None).await.unwrap();
            }
        }
        store
    });
    let sandbox = Sandbox::new(config.pool, config.compile, None).unwrap();
    let account = Account::new(&Estate::default(), &sandbox);
    account.sandbox.memory.set_cap(1 << 20);
    fuzzer::run("upload listings", 200, |rng| runtime.block_on(listing(rng, &store, &account)));
}
