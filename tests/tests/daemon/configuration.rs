//! Checking the configuration, and reloading it.

use std::{fs, net::TcpListener, os::unix::net::UnixDatagram};

use serde_json::json;
use topofleet_tests::{Aggregator, PATIENCE, Signal, Site, topofleet, wait_for, write};

#[test]
fn validate_names_the_mistake_and_touches_nothing() {
    let site = Site::of_racks(1);
    let (config, state) = (site.file("topofleet.toml"), site.file("state"));
    let validate = || topofleet(["validate", "--config", &config, "--state-dir", &state]);
    write(&config, "\n[inputs]\nibnetdiscovery = []\n");
    assert_eq!(
        validate().refusal(),
        format!(
            "topofleet: reading {config}, line 3: unknown key `ibnetdiscovery`; did you mean `ibnetdiscover`?\n"
        )
    );
    write(&config, format!("inputs.ibnetdiscover = [{:?}]", site.file("domains.txt")));
    assert!(validate().refusal().contains("domains.txt"));

    // As Notepad saves it.
    let text = format!("\u{feff}[inputs]\r\nibnetdiscover = [{:?}]\r\n", site.file("fabric.txt"));
    write(&config, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert!(validate().success().contains("fabric.txt"));
    assert!(!site.path("state").exists());
}

#[test]
fn validate_refuses_what_would_stop_serve() {
    let site = Site::of_racks(1);
    let (config, state) = (site.file("topofleet.toml"), site.file("state"));
    let both = |keys: &str, cause: &str| {
        write(&config, format!("fleet.listen = '127.0.0.1:0'\n{keys}"));
        for command in ["validate", "serve"] {
            let error = topofleet([command, "--config", &config, "--state-dir", &state]).refusal();
            assert!(error.contains(cause), "{command} with {keys}: {error}");
        }
    };
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    both(&format!("http.listen = '{}'", taken.local_addr().unwrap()), "listening for HTTP");
    let free = "http.listen = '127.0.0.1:0'";
    let token = write(site.path("token"), "short");
    both(&format!("{free}\nhttp.admin-token-file = {token:?}"), "a token is one word");
    both(&format!("{free}\nhttp.read-token-file = '/absent'"), "reading /absent");

    // A reload validates beside the aggregator that has the port.
    write(&config, "");
    fs::remove_dir_all(&state).unwrap();
    let mut aggregator = site.serve_files();
    let token = fs::read_to_string(site.path("state/admin-token")).unwrap();
    let http = token.trim().split_once('@').unwrap().1;
    topofleet(["validate", "--config", &config, "--state-dir", &state, "--http", http]).success();
    aggregator.process.signal(Signal::SIGTERM);
    aggregator.process.wait();

    let files = fs::read_dir(site.path("state/trust")).unwrap().map(|file| file.unwrap().path());
    let authority = files.into_iter().find(|path| path.extension().is_some_and(|end| end == "pem"));
    write(authority.unwrap(), "junk");
    both(free, "trust/");
    let database = rusqlite::Connection::open(site.path("state/topofleet.db")).unwrap();
    database.pragma_update(None, "user_version", 99).unwrap();
    both(free, "topofleet.db");
    fs::remove_dir_all(&state).unwrap();
    write(&state, "");
    both(free, &state);
}

#[test]
fn a_reload_applies_what_is_safe_and_a_bad_file_changes_nothing() {
    let site = Site::of_racks(2);
    let inputs = format!("inputs.ibnetdiscover = [{:?}]\n", site.file("fabric.txt"));
    site.configure(&inputs);
    let mut aggregator = Aggregator::start(site.folder(), site.flags(&[]));
    site.wait_for_truth();
    let before = site.outputs();

    site.configure("inputs.nodes = 'gb001-[01-");
    aggregator.process.signal(Signal::SIGHUP);
    aggregator.wait_for_finding("reload-failed");
    assert_eq!(site.outputs(), before);

    fs::copy(site.path("fabric.txt"), site.path("moved.txt")).unwrap();
    let inputs = inputs.replace("fabric.txt", "moved.txt");
    site.configure(&format!("{inputs}inputs.nodes = 'gb001-[01-03]'\nslurm.poll = '5m'"));
    aggregator.process.signal(Signal::SIGHUP);
    wait_for("one rack", || site.published("tree").unwrap().len() == 1);
    assert_eq!(
        aggregator.wait_for_finding("restart-needed")["message"],
        "a reload cannot change [slurm]"
    );
    assert!(aggregator.findings("reload-failed").is_empty());
    assert!(!aggregator.status()["sources"].to_string().contains("fabric.txt"));

    let reports = write(site.path("reports"), json!(site.cluster.report(0)).to_string());
    site.configure(&format!("{inputs}inputs.reports = [{reports:?}]"));
    aggregator.process.signal(Signal::SIGHUP);
    wait_for("the API to know of the new input", || {
        aggregator.ask(["node", "gb001-01", "--json"]).json()["agent"]["state"] == "from-file"
    });
}

#[test]
fn systemd_hears_of_each_stage() {
    let site = Site::of_racks(1);
    let systemd = UnixDatagram::bind(site.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = |wanted: &[&str]| {
        let (mut heard, mut message) = (String::new(), [0; 1024]);
        wait_for(&wanted.join(" and "), || {
            let length = systemd.recv(&mut message).unwrap();
            heard += &String::from_utf8_lossy(&message[..length]);
            wanted.iter().all(|text| heard.contains(text))
        });
    };
    // The shell's process becomes the daemon, as a watched service's must.
    let mut serve = std::process::Command::new("sh");
    serve
        .args(["-c", "WATCHDOG_PID=$$ exec \"$@\"", "sh"])
        .arg(topofleet_tests::binary("topofleet"));
    serve.args([
        "serve",
        "--listen=127.0.0.1:0",
        "--http=127.0.0.1:0",
        "--state-dir",
        &site.file("state"),
    ]);
    serve.args(site.flags(&["--ibnetdiscover", &site.file("fabric.txt")]));
    serve.env("NOTIFY_SOCKET", site.path("notify")).env("WATCHDOG_USEC", "3000000");
    let mut daemon = topofleet_tests::Process::spawn(&mut serve);
    hear(&["READY=1", "WATCHDOG=1", "STATUS=revision 1; 0 agents"]);
    daemon.signal(Signal::SIGHUP);
    hear(&["RELOADING=1", "READY=1"]);
    daemon.signal(Signal::SIGTERM);
    hear(&["STOPPING=1"]);
    assert!(daemon.wait().success());
}
