//! `health`, with and without a running agent.

use std::fs;

use topofleet_common::service::config;
use topofleet_sim::model::{Fault, Preset};
use topofleet_tests::{finish, wait_for, write};

use crate::{Node, head::Head, trays::tray};

impl Node {
    /// The exit code and the line.
    fn health(&self, flags: &[&str]) -> (i32, String) {
        let done = finish(self.command("health").args(flags));
        assert_eq!(done.stdout.lines().count(), 1, "{done:?}");
        (done.code.unwrap(), done.stdout.trim().into())
    }

    fn suffer(&mut self, keys: &str) {
        let text = format!("node = '{}'\n{}", self.files.name, keys.replace(", ", "\n"));
        self.change(|cluster| {
            cluster.apply(&config::parse::<Fault>(&text, keys).unwrap()).unwrap()
        });
    }
}

#[test]
fn each_fault_makes_a_tray_unfit_with_no_history() {
    assert_eq!(tray(Preset::Gb300Roce).health(&[]), (0, "ok: 4 GPUs; 16 rail ports up".into()));
    for (preset, keys, expected) in [
        (Preset::Gb300, "kind = 'pulled-cable', rail = 1", "mlx5_1 is down"),
        (Preset::Gb300, "kind = 'inactive-port', rail = 1", "mlx5_1 is in state INIT"),
        (Preset::Gb300, "kind = 'dead-plane', rail = 1", "mlx5_1 has lost plane 3 of its 4"),
        (Preset::Gb300, "kind = 'slow-cable', rail = 1", "mlx5_1 runs at 4xNDR"),
        (Preset::Gb300, "kind = 'lost-adapter', rail = 1", "the adapter at 0002:03:00.0 has no"),
        (Preset::Gb300, "kind = 'slow-pcie', rail = 1", "the PCIe link of mlx5_1"),
        (Preset::Gb300, "kind = 'missing-gpu'", "the driver finds 3 of the 4 GPUs"),
        (Preset::Gb300, "kind = 'lost-gpu', gpu = 2", "GPU 2 cannot be asked"),
        (Preset::Gb300, "kind = 'unregistered-gpus'", "its GPUs have not registered"),
        (
            Preset::Gb300Roce,
            "kind = 'pulled-cable', rail = 7",
            "rdma_rail1 (the plane on rdma_p3_rail1) is down",
        ),
        (
            Preset::Gb300Roce,
            "kind = 'slow-cable', rail = 7",
            "rdma_rail1 (the plane on rdma_p3_rail1) runs at",
        ),
        (Preset::VeraRubin, "kind = 'pulled-cable', rail = 7", "mlx5_7 is down"),
    ] {
        let mut node = tray(preset);
        node.suffer(keys);
        let (code, line) = node.health(&[]);
        assert!(code == 1 && line.starts_with(&format!("unfit: {expected}")), "{keys}: {line}");
        assert!(!line.contains(';'), "one cause is one fault: {line}");
    }
}

#[test]
fn a_gpu_that_was_never_on_the_bus_is_missed_until_that_is_accepted() {
    let mut node = Node::tray();
    node.suffer("kind = 'missing-gpu'");
    for _ in ["with no baseline", "with one that has never had the GPU"] {
        let line = "unfit: it has 3 GPUs, where a whole NVLink board has 4";
        assert_eq!(node.health(&[]), (1, line.into()));
    }
    assert_eq!((node.health(&["--accept"]).0, node.health(&[]).0), (0, 0));
}

#[test]
fn what_the_node_had_is_missed_until_it_is_accepted() {
    let mut node = Node::tray();
    assert_eq!(node.health(&[]).0, 0);
    node.suffer("kind = 'lost-adapter', rail = 3");
    node.suffer("kind = 'slow-cable', rail = 0");
    node.suffer("kind = 'missing-gpu'");
    let losses = "unfit: it has 3 of its 4 GPUs; mlx5_0 runs at 2xNDR, and has run at 4xNDR; \
                  mlx5_3 is gone from 0000:3a:00.0";
    for _ in ["at once", "and later"] {
        assert_eq!(node.health(&[]), (1, losses.into()));
    }
    assert_eq!((node.health(&["--accept"]).0, node.health(&[]).0), (0, 0));

    let mut half_cabled = tray(Preset::Gb300);
    half_cabled.suffer("kind = 'pulled-cable', rail = 3");
    assert_eq!(half_cabled.health(&["--accept"]).0, 0);
    half_cabled.suffer("kind = 'pulled-cable', rail = 0");
    assert_eq!(half_cabled.health(&[]), (1, "unfit: mlx5_0 is down".into()));
}

#[test]
fn the_running_agent_answers_without_a_probe_or_an_aggregator() {
    let mut node = tray(Preset::Gb300Roce);
    let (mut head, agent) = Head::start(node.folder.path(), &mut node.command("run"));
    head.wait_for("the PCI tree", |report| &report.pci, |_| true);
    head.wait_for("the GPUs", |report| &report.nvlink, |_| true);
    drop(head);
    // With this library, a probe of the caller's own would find the GPUs gone.
    let ask = |node: &Node| {
        let mut health = node.control("health");
        health.args(["--nvml-library", "/no/such.so", "--sysfs-root"]).arg(&node.files.sysfs_root);
        finish(&mut health).stdout
    };
    assert!(ask(&node).starts_with("ok: 4 GPUs"));
    node.suffer("kind = 'pulled-cable', rail = 2");
    wait_for("the dead plane", || ask(&node).contains("rdma_p2_rail0"));

    drop(agent);
    assert!(fs::exists(node.path("state/health.sock")).unwrap());
    assert!(
        ask(&node).starts_with("unfit: NVML is not installed"),
        "a dead agent's word is not taken"
    );
    write(node.path("state/baseline.json"), "{damaged");
    assert!(ask(&node).starts_with("unfit: rdma_rail0 (the plane"));
}
