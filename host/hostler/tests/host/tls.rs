//! Certificates by SNI, mutual TLS and the local CA.

use std::os::unix::fs::PermissionsExt;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::support::client::Target;
use crate::support::{Host, Protocol, Scratch, app};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(scratch: &Scratch, file: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, file);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        scratch.write(file, &issuer.pem());
        Self(issuer)
    }

    /// The certificate and its key, in one PEM text.
    pub fn issue(&self, name: &str) -> String {
        let key = KeyPair::generate().unwrap();
        CertificateParams::new([name.into()]).unwrap().signed_by(&key, &self.0).unwrap().pem()
            + &key.serialize_pem()
    }
}

async fn answers(target: &Target, protocol: Protocol, host: &str) -> Option<String> {
    let client = target.connect(protocol, host).await.ok()?;
    Some(
        client
            .try_send(client.request("GET", "/inspect").body(Default::default()).unwrap())
            .await
            .ok()?
            .text()
            .await,
    )
}

#[tokio::test]
async fn the_certificate_is_chosen_by_name() {
    let scratch = Scratch::new();
    let ca = Authority::new(&scratch, ".hostler/ca.pem");
    scratch.write("a.pem", &ca.issue("a.example"));
    scratch.write("b.pem", &format!("\u{feff}{}", ca.issue("*.b.example").replace('\n', "\r\n")));
    let config = "tls.certificates = [{ cert = 'a.pem', key = 'a.pem' }, { cert = 'b.pem', key = 'b.pem' }]";
    let host = Host::start_in(scratch, &[app("a", "probe", "")], config).await;
    for protocol in Protocol::ALL {
        for (name, is_covered) in [("a.example", true), ("x.b.example", true), ("c.example", false)] {
            assert_eq!(
                answers(&host.target, protocol, name).await.is_some(),
                is_covered,
                "{protocol:?} {name}"
            );
        }
    }
}

#[tokio::test]
async fn client_certificates_are_verified_on_every_protocol() {
    for (mode, admits_anonymous) in [("", false), ("tls.client_auth = 'optional'", true)] {
        let scratch = Scratch::new();
        let good = scratch.write("good.pem", &Authority::new(&scratch, "clients.pem").issue("ada"));
        let bad = scratch.write("bad.pem", &Authority::new(&scratch, "others.pem").issue("eve"));
        let apps = [app("a", "probe", ""), app("b", "wasi2", "")];
        let host = Host::start_in(scratch, &apps, &format!("tls.client_ca = 'clients.pem'\n{mode}")).await;
        let [known, unknown] = [good, bad].map(|pem| Target { identity: Some(pem), ..host.target.clone() });
        for protocol in Protocol::ALL {
            assert!(answers(&known, protocol, "localhost").await.unwrap().contains("certificate=true"));
            assert!(
                answers(&known, protocol, "b.localhost")
                    .await
                    .unwrap()
                    .contains("header:hostler-client-cert=MI")
            );
            assert_eq!(answers(&unknown, protocol, "localhost").await, None, "{protocol:?}");
            assert_eq!(
                answers(&host.target, protocol, "localhost").await.is_some(),
                admits_anonymous,
                "{protocol:?}"
            );
        }
    }
}

#[tokio::test]
async fn the_local_ca_is_made_once_and_its_key_is_private() {
    let first = Host::with(&app("a", "probe", "")).await;
    let state = first.scratch.path(".hostler");
    assert_eq!(state.join("ca.key").metadata().unwrap().permissions().mode() & 0o077, 0);
    let scratch = Scratch::new();
    for file in ["ca.pem", "ca.key", "leaf.key"] {
        std::fs::copy(state.join(file), scratch.path(".hostler").join(file)).unwrap();
    }
    let second = Host::start_in(scratch, &[app("a", "probe", "")], "").await;
    let trusting_first = Target { ca: state.join("ca.pem"), ..second.target.clone() };
    for name in ["localhost", "127.0.0.1", "a.localhost"] {
        assert!(answers(&trusting_first, Protocol::Http3, name).await.is_some(), "{name}");
    }
}

#[tokio::test]
async fn a_wrong_certificate_is_named_with_its_remedy() {
    let scratch = Scratch::new();
    let ca = Authority::new(&scratch, "ca.pem");
    scratch.write("a.pem", &ca.issue("a"));
    scratch.write("b.pem", &ca.issue("b"));
    scratch.write("junk.pem", "junk");
    for (cert, key, wanted) in [
        ("none.pem", "a.pem", ["none.pem", "No such file"]),
        ("junk.pem", "a.pem", ["junk.pem", "BEGIN CERTIFICATE"]),
        ("a.pem", "ca.pem", ["ca.pem", "PRIVATE KEY"]),
        ("a.pem", "b.pem", ["b.pem", "not the key of the first certificate in a.pem"]),
    ] {
        scratch
            .refuses(&[&["serve", "--cert", cert, "--key", key], &Host::FREE_PORTS[..]].concat(), &wanted)
            .await;
    }
}
