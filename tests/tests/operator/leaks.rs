//! What a caller with no token can learn, and what it can cost.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use topofleet_sim::Spec;
use topofleet_tests::{PATIENCE, wait_for};

use crate::site::Site;

#[test]
fn standard_error_and_the_export_need_a_token() {
    let failing = "command = ['sh', '-c', 'echo 401 for token=$((40 + 2))hunter >&2; exit 1']";
    let garbled = failing.replace("exit 1", "echo nonsense");
    let mut site = Site::with(Spec::gb200(18).build(), "");
    let sources = format!("[[site]]\n{failing}\n[[ibnetdiscover]]\n{garbled}");
    topofleet_tests::write(site.path("topofleet.toml"), site.read("topofleet.toml") + &sources);
    site.server.restart();
    wait_for("both failures", || site.server.findings("source-failed").len() == 2);
    wait_for("the cause", || site.server.ask(["status"]).stdout.contains("42hunter"));
    site.server.process.wait_for_log("42hunter");

    let routes = ["status", "findings", "history", "nodes", "nodes/gb001-01"];
    for route in routes.map(|route| format!("/api/v1/{route}")).iter().chain([&"/metrics".into()]) {
        let (code, body) = site.server.get(route).unwrap();
        assert!(code == 200 && !body.contains("42hunter"), "{route}: {body}");
    }
    assert_eq!(site.server.get("/api/v1/evidence").unwrap().0, 401);
    let export = site.say("export");
    assert!(export.contains("dmi_uuid") && !export.contains("42hunter"));
}

#[test]
fn a_silence_of_many_nodes_is_not_repeated_in_each_finding() {
    let mut site = Site::new();
    site.change(|cluster| [0, 20].into_iter().for_each(|node| cluster.pull_cable(node, node / 20)));
    wait_for("both findings", || site.server.findings("missing-link").len() == 2);
    site.say("silence --nodes gb[001-004]-[01-18] --for 1h --reason work");
    let reply = site.json("findings --silenced --kind missing-link");
    for finding in [0, 1].map(|at| &reply["findings"][at]) {
        assert_eq!(finding["silence"]["reason"], "work");
        assert_eq!(finding["silence"]["hostlist"], finding["hostlist"]);
    }
    assert!(site.say("silences").contains("gb004"));
}

#[test]
fn callers_that_do_not_read_are_cut_off_and_hold_up_nobody() {
    const CALLERS: usize = 12;
    let site = Site::with(Spec::gb200(576).build(), "");
    let size = site.say("export").len();
    assert!(size > 2 << 20, "{size} bytes fit the kernel's buffers");
    let token = site.read("state/read-token");
    let request =
        format!("GET /api/v1/evidence HTTP/1.0\r\nAuthorization: Bearer {}\r\n\r\n", token.trim());
    let callers = [(); CALLERS].map(|()| {
        let mut caller = TcpStream::connect(site.server.http).unwrap();
        caller.set_read_timeout(Some(PATIENCE)).unwrap();
        caller.write_all(request.as_bytes()).unwrap();
        caller.peek(&mut [0]).unwrap();
        caller
    });
    assert!(site.say("export").len() > size / 2);
    let whole = callers.into_iter().map(|mut caller| {
        let mut reply = Vec::new();
        caller.read_to_end(&mut reply).is_ok() && reply.len() > size * 9 / 10
    });
    let whole = whole.filter(|&whole| whole).count();
    assert!((1..=4).contains(&whole), "{whole} replies were kept");
}
