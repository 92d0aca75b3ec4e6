//! What a restart serves: after a clean stop, a kill, or a full disk.

use std::time::Instant;

use rustix::process::{Resource, Rlimit, prlimit};

use crate::deploys::distinct;
use crate::manifests::component;
use crate::support::{Host, Scratch, app, guests};

/// Version `v` has two files of its own, and shows that both are there and belong together.
fn write_version(scratch: &Scratch, v: u32, padding: usize) {
    scratch.write_bytes(
        "app/own.wasm",
        &distinct(component("0.2.0", "", &format!(r#"(data "{}")"#, "x".repeat(padding))), v),
    );
    scratch.write(
        "app/more.toml",
        &format!("routes = [{{ path = '/part/{v}', handler = 'main', with.name = '{v}' }}]"),
    );
    let components = "[components.own]\nwasm = 'own.wasm'";
    scratch.write(
        "app/hostler.toml",
        &format!("config.v = {v}\ninclude = ['more.toml']\n{}", app("shop", "probe", components)),
    );
}

async fn whole_version(host: &Host) -> u32 {
    let v = host.version().await;
    host.clients().await[0].get(&format!("/part/{v}")).await.shows(&[&format!("name={v}")]).await;
    v.parse().unwrap()
}

#[tokio::test]
async fn a_restart_serves_everything_again_without_compiling() {
    let scratch = Scratch::cold();
    let host = Host::serve(&scratch, &[]).await;
    host.deploy(1, &[]).await;
    host.deploy(2, &[]).await;
    host.logs(&["compiled "]).await;
    scratch
        .refuses(
            &[&["serve"], &Host::FREE_PORTS[..]].concat(),
            &["another server is using", "its own --state"],
        )
        .await;
    host.kill().await;
    std::fs::remove_dir_all(scratch.path("next")).unwrap();

    let host = Host::serve(&scratch, &[]).await;
    assert_eq!(host.version().await, "2");
    host.run(&["rollback", "shop"]).await;
    assert_eq!(host.version().await, "1");
    host.logs(&["version 1 is live"]).await;
    assert!(!host.log().contains("compiled "), "{}", host.log());
}

#[tokio::test]
async fn the_command_line_never_undoes_a_deploy() {
    let scratch = Scratch::new();
    for v in [0, 1] {
        scratch.version("app", v, "");
        let host = Host::serve(&scratch, &["app"]).await;
        assert_eq!(host.version().await, v.to_string());
        host.kill().await;
    }
    let host = Host::serve(&scratch, &[guests::wasm("wasi2").to_str().unwrap()]).await;
    assert!(!host.run(&["apps"]).await.contains("shop"), "an app that was never deployed came back");
    host.kill().await;

    let host = Host::serve(&scratch, &["app"]).await;
    host.deploy(2, &[]).await;
    host.kill().await;
    let host = Host::serve(&scratch, &["app"]).await;
    assert_eq!(host.version().await, "2");
    host.logs(&["WARN", "as it was last deployed"]).await;
    host.run(&["rollback", "shop"]).await;
    assert_eq!(host.version().await, "1");
}

#[tokio::test]
async fn a_kill_at_any_point_leaves_one_whole_version_and_every_acknowledged_one() {
    let (scratch, mut rng) = (Scratch::cold(), fastrand::Rng::with_seed(9));
    let mut host = Host::serve(&scratch, &[]).await;
    let (mut serving, mut duration, mut outcomes) = (1, Default::default(), [0, 0]);
    for v in 0..2 {
        write_version(&scratch, v, 100_000);
        let start = Instant::now();
        host.run(&["deploy", "app"]).await;
        duration = start.elapsed();
    }
    for v in 2..32 {
        write_version(&scratch, v, 100_000);
        let kill = async {
            tokio::time::sleep(duration.mul_f64(rng.f64() * 2.0)).await;
            host.kill().await;
        };
        let is_acknowledged = tokio::join!(scratch.run(&["deploy", "app"]), kill).0.is_ok();
        host = Host::serve(&scratch, &[]).await;
        let now = whole_version(&host).await;
        assert!(now == v || (now == serving && !is_acknowledged), "{now} after deploying {v} over {serving}");
        outcomes[usize::from(now == v)] += 1;
        // Keeps the kills around the moment of the commit, however fast the machine is just now.
        duration = duration.mul_f64(if now == v { 0.9 } else { 1.15 });
        serving = now;
    }
    assert!(outcomes[0] > 0 && outcomes[1] > 0, "the kills all fell on one side: {outcomes:?}");
}

/// The limit on file size stands in for a full disk: it needs no mount, and can be set to fail any one write.
#[tokio::test]
async fn a_full_disk_refuses_the_deploy_and_loses_nothing() {
    let scratch = Scratch::cold();
    let mut host = Host::serve(&scratch, &[]).await;
    write_version(&scratch, 0, 0);
    host.run(&["deploy", "app"]).await;
    let (mut serving, mut refusals) = (0, 0);
    for (v, room) in (1..).zip([0, 20_000, 60_000, 150_000, 200_000, 240_000, 280_000, 320_000, 2_000_000]) {
        let used = scratch.path(".hostler/data/hostler.db-wal").metadata().unwrap().len();
        prlimit(Some(host.pid()), Resource::Fsize, Rlimit { current: Some(used + room), maximum: None })
            .unwrap();
        write_version(&scratch, v, 100_000);
        match scratch.run(&["deploy", "app"]).await {
            Ok(_) => serving = v,
            Err(error) => refusals += usize::from(error.contains("its disk has room")),
        }
        assert_eq!(whole_version(&host).await, serving);
        host.kill().await;
        host = Host::serve(&scratch, &[]).await;
        assert_eq!(whole_version(&host).await, serving);
    }
    assert!(refusals >= 3 && serving == 9, "{refusals} refusals, serving {serving}");
}

#[tokio::test]
async fn a_restart_moves_no_host_to_another_app() {
    let scratch = Scratch::new();
    for (name, claim) in [
        ("a", ""),
        ("b", ""),
        ("c", ""),
        ("owner", "hosts = ['x.example']"),
        ("thief", "hosts = ['x.example']"),
    ] {
        scratch.write(
            &format!("{name}/hostler.toml"),
            &format!("{claim}\nconfig.me = '{name}'\n{}", app(name, "probe", "")),
        );
    }
    for (named, deployed, first) in
        [(&["a", "b"][..], "c", "a"), (&["c", "b", "a"], "owner", "b"), (&[], "c", "c"), (&["a"], "c", "c")]
    {
        let host = Host::serve(&scratch, named).await;
        host.run(&["deploy", deployed]).await;
        assert_eq!(host.clients().await[0].get("/config/me").await.text().await, first, "{named:?}");
        host.kill().await;
    }
    scratch
        .refuses(&[&["serve", "thief"], &Host::FREE_PORTS[..]].concat(), &[r#""owner" already answers"#])
        .await;
}
