//! Certificates from a site's own authority.

use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use topofleet::fleet::{self, Site};
use topofleet_agent::link::{Config, Dialer};
use topofleet_tests::{wait_for, write};

use crate::rig::{Head, Node, block_on, name};

pub struct Pki(CertifiedIssuer<'static, KeyPair>);

impl Pki {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("site {}", fastrand::u64(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Writes a key and its certificate, as Windows would save them.
    pub fn issue(&self, path: PathBuf, host: &str, adjust: fn(&mut CertificateParams)) -> PathBuf {
        let (mut params, key) =
            (CertificateParams::new([host.into()]).unwrap(), KeyPair::generate().unwrap());
        adjust(&mut params);
        let text = key.serialize_pem() + &params.signed_by(&key, &self.0).unwrap().pem();
        write(path, format!("\u{feff}{}", text.replace('\n', "\r\n")))
    }

    fn revoke(&self, folder: &Path, serials: &[u64]) -> PathBuf {
        let revoked = |&serial: &u64| RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(2120, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(revoked).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        write(folder.join("crl.pem"), list.signed_by(&self.0).unwrap().pem().unwrap())
    }

    fn site(&self, folder: &Path, host: &str) -> Site {
        let server = self.issue(folder.join("server.pem"), host, |_| {});
        Site {
            ca_file: write(folder.join("ca.pem"), self.0.pem()),
            certificate_file: server.clone(),
            key_file: server,
            crl_file: Some(self.revoke(folder, &[])),
            domain: Some("gpu.example.org".into()),
        }
    }

    fn head(&self, host: &str) -> Head {
        Head::with(|config, folder| config.site = Some(self.site(folder, host)))
    }

    fn agent(&self, head: &Head, host: &str, adjust: fn(&mut CertificateParams)) -> Config {
        let own = self.issue(head.path(host), host, adjust);
        Config {
            aggregators: vec![head.address().to_string()],
            ca_file: Some(head.path("ca.pem")),
            certificate_file: Some(own.clone()),
            key_file: Some(own),
            ..Config::default()
        }
    }
}

fn trial(config: &Config, node: &str) -> String {
    let outcome = block_on(Dialer::new(config.clone()).unwrap().check(&name(node)));
    outcome.unwrap_or_else(|error| error.to_string())
}

#[test]
fn a_site_certificate_works_beside_a_token_and_can_be_revoked_by_name() {
    let pki = Pki::new();
    let head = pki.head("127.0.0.1");
    let node = Node::join(&pki.agent(&head, "n1.gpu.example.org", |_| {}), "n1", &[1]);
    // A site's certificate names no GUID, so only its report makes this one n1's.
    head.wait_for_ports("n1", &[1]);
    let _enrolled = Node::join(&head.invite(), "n2", &[1, 2]);
    head.wait_for_ports("n1", &[1]);
    head.wait_for_ports("n2", &[2]);
    head.store().revoke(&[name("n1")]).unwrap();
    node.wait_for_status("the node is revoked");
}

#[test]
fn a_certificate_for_another_name_domain_time_or_authority_is_refused() {
    let pki = Pki::new();
    let head = pki.head("127.0.0.1");
    let expired = |params: &mut CertificateParams| params.not_after = date_time_ymd(2001, 1, 1);
    for (config, expected) in [
        (pki.agent(&head, "n2.gpu.example.org", |_| {}), "for another name"),
        (pki.agent(&head, "n1.office.example.org", |_| {}), "for another name"),
        (pki.agent(&head, "n1.gpu.example.org", expired), "expired"),
        (Pki::new().agent(&head, "N1.gpu.example.org", |_| {}), "UnknownIssuer"),
    ] {
        let outcome = trial(&config, "n1");
        assert!(outcome.contains(expected), "{outcome}");
    }
}

#[test]
fn both_ends_take_up_new_files_without_a_restart_and_broken_ones_are_not_used() {
    let pki = Pki::new();
    let head = pki.head("another.example.org");
    let config = pki.agent(&head, "n2.gpu.example.org", |_| {});
    let node = Node::start(&config, "n1", &[1]);
    node.wait_for_status("not valid for name \"127.0.0.1\"");
    pki.site(head.folder.path(), "127.0.0.1");
    pki.issue(head.path("n2.gpu.example.org"), "n1.gpu.example.org", |_| {});
    node.wait_until_connected();

    write(head.path("server.pem"), "");
    assert!(head.wait_for_finding("trust-failed").message.contains("server.pem"));
    assert!(trial(&config, "n1").contains("accepts"));
    pki.site(head.folder.path(), "127.0.0.1");
    wait_for("the finding to clear", || head.finding("trust-failed").is_none());
}

#[test]
fn the_sites_revocation_list_cuts_a_connected_node_off() {
    let pki = Pki::new();
    let head = pki.head("127.0.0.1");
    let config =
        pki.agent(&head, "n1.gpu.example.org", |params| params.serial_number = Some(7.into()));
    let node = Node::join(&config, "n1", &[1]);
    let _bystander = Node::join(&pki.agent(&head, "n2.gpu.example.org", |_| {}), "n2", &[2]);
    pki.revoke(head.folder.path(), &[7]);
    node.wait_for_status("Revoked");
    wait_for("the events", || head.visits("n1") == "+-");
    assert_eq!(head.visits("n2"), "+");
}

#[test]
fn a_key_that_is_not_the_certificates_is_named() {
    let (pki, folder) = (Pki::new(), tempfile::tempdir().unwrap());
    let key_file = pki.issue(folder.path().join("other.pem"), "other", |_| {});
    let site = Some(Site { key_file, ..pki.site(folder.path(), "head") });
    let error = fleet::Config { site, ..fleet::Config::default() }.validate().unwrap_err();
    assert!(error.to_string().contains("other.pem: it is not the key of"), "{error}");
}
