//! `topofleet render`'s Slurm flags. These need no Slurm.

use std::fs;

use tempfile::TempDir;
use topofleet_sim::Spec;
use topofleet_tests::{topofleet, write};

use crate::Inputs;

fn two_racks() -> (TempDir, Inputs) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let inputs = Inputs::of(&Spec::gb200(36).build(), folder.path());
    (folder, inputs)
}

#[test]
fn flags_choose_the_version_the_sizes_and_the_names() {
    let (_folder, inputs) = two_racks();
    assert!(inputs.render("yaml", &["--slurm-version", "24.11"]).refusal().contains("Slurm 25.05"));
    assert!(inputs.render("block", &["--block-sizes", "18,54"]).refusal().contains("54"));
    let flags = "--slurm-version 25.05 --block-sizes 9,18,36 --block-name-pattern gb0*(.)- \
                 --block-name-format nvl${1}";
    let text = inputs.render("block", &flags.split(' ').collect::<Vec<_>>()).success();
    assert!(text.ends_with("BlockName=nvl2 Nodes=gb002-[01-18]\nBlockSizes=9,18,36\n"), "{text}");
}

#[test]
fn slurm_conf_is_a_preflight() {
    let (folder, inputs) = two_racks();
    let conf = "TopologyPlugin=topology/tree\nNodeName=gb001-[01-18],gb002-[01-17]\n";
    let conf = write(folder.path().join("slurm.conf"), conf);
    write(folder.path().join("topology.conf"), "BlockName=b Nodes=gb002-[01-18]\n");
    let flags = ["--slurm-version", "24.11", "--slurm-conf", conf.to_str().unwrap()];
    let done = inputs.render("block", &flags);
    for warning in ["still names gb002-18", "the base size is 17", "plugin is tree"] {
        assert!(done.stderr.contains(warning), "{done:?}");
    }
    assert!(done.success().ends_with("Nodes=gb002-[01-17]\nBlockSizes=17,68\n"));
}

#[test]
fn imex_lists_go_to_standard_output_or_to_a_folder() {
    let (folder, inputs) = two_racks();
    let second: String = (1..=18).map(|tray| format!("gb002-{tray:02}\n")).collect();
    let all = inputs.render("imex", &[]).success();
    assert!(all.matches("# ").count() == 2 && all.ends_with(&second), "{all}");
    assert_eq!(inputs.render("imex", &["--imex-node", "GB002-07.site"]).success(), second);
    assert!(
        inputs.render("imex", &["--imex-node", "login"]).refusal().contains("no NVLink domain")
    );
    let paths = inputs.render("imex", &["--imex-dir", folder.path().to_str().unwrap()]).success();
    assert_eq!(fs::read_to_string(paths.lines().last().unwrap()).unwrap(), second);
}

#[test]
fn an_imex_node_of_another_dns_domain_is_another_node() {
    let folder = tempfile::tempdir().unwrap();
    let domains = "n1.prod,n2.prod: 3fbfc98b-7f95-4749-ab11-bd351a2aab3e, 1
n1.lab,n3.lab: 9d0c2a11-64e0-4c1b-8a52-70f6e3c45d18, 1
";
    let domains = write(folder.path().join("domains.txt"), domains);
    let render = ["render", "--format", "imex", "--domains", domains.to_str().unwrap()];
    let nodes = "--nodes=n1.prod,n2.prod,n1.lab,n3.lab";
    let of = |node| topofleet(render.into_iter().chain([nodes, "--imex-node", node]));
    assert_eq!(of("N1.prod").success(), "n1.prod\nn2.prod\n");
    assert!(of("n2.lab").refusal().contains("in no NVLink domain"));
    assert!(of("n1").refusal().contains("give the whole name"));
}
