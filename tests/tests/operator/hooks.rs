//! A site's hook and webhook hear of each warning.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc,
    thread,
};

use serde_json::Value;
use topofleet_sim::Spec;
use topofleet_tests::{PATIENCE, wait_for, write};

use crate::site::Site;

/// Answers each request with the next status, and passes its head and its body on.
fn receiver(statuses: &'static [u16]) -> (String, mpsc::Receiver<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let url = format!("http://{}/s3cret", listener.local_addr().expect("an address"));
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        for (status, stream) in statuses.iter().zip(listener.incoming().flatten()) {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut head).is_ok_and(|length| length > 2) {}
            let length =
                head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.expect("a length")];
            stream.read_exact(&mut body).expect("a body");
            write!(stream.get_mut(), "HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n")
                .expect("a reply");
            let _ = sender.send((head, serde_json::from_slice(&body).expect("JSON")));
        }
    });
    (url, requests)
}

#[test]
fn a_webhook_that_fails_once_still_hears_of_both_ends_in_order() {
    let (folder, (url, requests)) = (tempfile::tempdir().unwrap(), receiver(&[503, 200, 204]));
    let token = write(folder.path().join("token"), "hunter2\r\n");
    let mut cluster = Spec::gb200(36).build();
    cluster.switches[1].name = "<!channel>".into();
    let config = format!("[hooks.webhook]\nurl = '{url}'\ntoken-file = {token:?}");
    let mut site = Site::with(cluster, &config);
    site.flap(0);
    for event in ["raised", "raised", "cleared"] {
        let (head, body) = requests.recv_timeout(PATIENCE).unwrap();
        assert!(head.starts_with("POST /s3cret") && head.contains("Bearer hunter2\r\n"), "{head}");
        assert_eq!(
            (&body["event"], &body["finding"]["hostlist"]),
            (&event.into(), &"gb001-01".into())
        );
        assert!(body["text"].as_str().unwrap().contains("&lt;!channel&gt;"), "{body}");
    }
}

#[test]
fn a_hook_hears_of_each_warning_while_a_dead_webhook_is_a_finding_that_keeps_its_secret() {
    let (folder, (url, _requests)) = (tempfile::tempdir().unwrap(), receiver(&[500; 100]));
    let heard = folder.path().join("heard");
    let script = "echo $TOPOFLEET_EVENT $TOPOFLEET_KIND $1 >>$0; cat >>$0.json";
    let config = format!(
        "[hooks]\nfinding = ['sh', '-c', '{script}', {heard:?}, '{{nodes}}']\nwebhook.url = '{url}'"
    );
    let mut site = Site::with(Spec::gb200(36).build(), &config);
    site.flap(2);
    let finding = site.server.wait_for_finding("notify-failed").to_string();
    assert!(finding.contains("500") && !finding.contains("s3cret"), "{finding}");
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    wait_for("three calls", || read(heard.with_extension("json")).lines().count() == 3);
    let calls = read(heard.clone());
    let of_cable: Vec<_> = calls.lines().filter(|line| *line != "raised notify-failed").collect();
    assert_eq!(of_cable, ["raised missing-link gb001-03", "cleared missing-link gb001-03"]);
    assert!(read(heard.with_extension("json")).contains(r#""device":"SU001-LEAF1""#));

    assert!(!site.server.process.log().contains("s3cret"));
    write(site.path("topofleet.toml"), site.read("topofleet.toml").replace("webhook.url", "#"));
    site.server.process.signal(topofleet_tests::Signal::SIGHUP);
    wait_for("it to clear", || read(heard.clone()).contains("cleared notify-failed"));
}

#[test]
fn calls_that_are_waiting_at_a_stop_are_made_after_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let script =
        "cd $0; touch tried; [ -e works ] && echo $TOPOFLEET_EVENT $TOPOFLEET_KIND >>heard";
    let config = format!("[hooks]\nfinding = ['sh', '-c', '{script}', {:?}]", folder.path());
    let mut site = Site::with(Spec::gb200(36).build(), &config);
    site.flap(2);
    wait_for("a call", || folder.path().join("tried").exists());
    assert!(site.server.process.terminate().success());
    write(folder.path().join("works"), "");
    site.server.restart();
    wait_for("both calls, in order", || {
        let heard = std::fs::read_to_string(folder.path().join("heard")).unwrap_or_default();
        let of_cable = heard.lines().filter(|line| line.ends_with("missing-link"));
        of_cable.eq(["raised missing-link", "cleared missing-link"])
    });
}
