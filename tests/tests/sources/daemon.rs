//! Several sources at once, in the real daemon.

use std::{fs, sync::Arc};

use tokio::runtime::Runtime;
use topofleet_sim::{
    Spec,
    servers::{Api, PASSWORD, Trouble},
};
use topofleet_tests::{Aggregator, wait_for, wait_until, write};

use crate::{Manager, model};

#[test]
fn a_failed_source_keeps_its_data_and_says_why() {
    let (runtime, mut cluster) = (Runtime::new().unwrap(), model(Spec::spectrum_x));
    let [netq, nmx] =
        [Api::Netq, Api::Nmx].map(|api| runtime.block_on(Manager::start(api, &cluster)));
    let folder = netq.folder.path();
    let credentials = write(folder.join("credentials/netq"), PASSWORD);
    let from_systemd =
        netq.settings.replace(folder.join("netq.password").to_str().unwrap(), "netq");
    let tables = format!(
        "[[netq]]\ninterval = \"1s\"\n{from_systemd}[[nmx]]\ninterval = \"1s\"\n{}",
        nmx.settings
    );
    let (config, blocks) = (write(folder.join("topofleet.toml"), tables), folder.join("blocks"));
    let arguments =
        [&format!("--publish=block={}", blocks.display()), "--config", config.to_str().unwrap()];
    let environment = [("CREDENTIALS_DIRECTORY", credentials.parent().unwrap().as_os_str())];
    let mut aggregator = Aggregator::start_with(folder, arguments, &environment);
    let published =
        |nodes: &str| fs::read_to_string(&blocks).ok().filter(|text| text.contains(nodes));
    let whole = wait_until("the blocks", || published("spx001-[01-06]"));

    netq.server.misbehave(Some(Trouble::Status { code: 503, retry_after: None }));
    for restarted in [false, true] {
        let finding = aggregator.wait_for_finding("source-failed").to_string();
        assert!(finding.contains("netq") && finding.contains("503"), "{finding}");
        assert!(aggregator.ask(["status"]).stdout.contains("503"));
        assert!(!aggregator.process.log().contains("netq-token"));
        assert_eq!(fs::read_to_string(&blocks).unwrap(), whole);
        if !restarted {
            aggregator.restart();
        }
    }

    cluster.split_partition(0..3, 7);
    nmx.server.set(Arc::new(cluster.source_data()));
    wait_until("the split rack", || published("spx001-[01-03]"));
    netq.server.misbehave(None);
    aggregator.ask(["rescan"]).success();
    wait_for("the finding to go", || aggregator.findings("source-failed").is_empty());
}

#[test]
fn an_agents_own_answer_wins_over_nmx_whatever_the_tray_is_called() {
    let (runtime, cluster) = (Runtime::new().unwrap(), model(Spec::gb200));
    let nmx = runtime.block_on(Manager::start(Api::Nmx, &cluster));
    let mut wrong = cluster.source_data();
    (wrong.trays[0].node, wrong.trays[0].answer) = (None, wrong.trays[23].answer.clone());
    nmx.server.set(Arc::new(wrong));
    let folder = nmx.folder.path();
    let config = write(folder.join("topofleet.toml"), format!("[[nmx]]\n{}", nmx.settings));
    let (dump, blocks) =
        (write(folder.join("fabric.txt"), cluster.ibnetdiscover()), folder.join("blocks"));
    let flags = [
        format!("--config={}", config.display()),
        format!("--ibnetdiscover={}", dump.display()),
        format!("--publish=block={}", blocks.display()),
    ];
    let aggregator = Aggregator::start(folder, flags.iter().flat_map(|flag| flag.splitn(2, '=')));
    let _agent = aggregator.agent("first", cluster.write_node(0, folder).unwrap().agent_flags());

    let finding = aggregator.wait_for_finding("source-disagrees");
    assert_eq!(finding["nodes"], serde_json::json!([cluster.nodes[0].name]));
    wait_for("the whole rack", || {
        fs::read_to_string(&blocks).is_ok_and(|text| text.contains("gb001-[01-06]"))
    });
}
