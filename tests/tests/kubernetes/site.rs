//! One test's cluster: a simulated fabric, its Nodes, and an account with the roles that ship.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use kube::config::Kubeconfig;
use serde_json::{Value, json};
use tempfile::TempDir;
use topofleet_sim::{Cluster, Spec};
use topofleet_tests::{Aggregator, Finished, domain_answers, topofleet, wait_for, write};

use crate::api::{self, NODES, name_of, text};

pub const LEAF: &str = "fabric.topograph.run/tier-0";
pub const DOMAIN: &str = "accelerator.topograph.run/domain";

pub type Partition = BTreeSet<BTreeSet<String>>;

pub struct Site {
    /// Names its namespace, account and objects, and starts its Nodes' names.
    pub name: &'static str,
    pub model: Cluster,
    pub folder: TempDir,
    pub token: String,
}

/// Three leaf groups of four nodes, each one NVLink domain.
pub fn small() -> Spec {
    Spec { rails: Some(2), nodes_per_unit: Some(4), nodes_per_domain: Some(4), ..Spec::gb200(12) }
}

pub fn server() -> SocketAddr {
    let file = Kubeconfig::read_from(api::state("kubeconfig")).unwrap();
    let url = file.clusters[0].cluster.clone().unwrap().server.unwrap();
    url.trim_start_matches("https://").parse().unwrap()
}

impl Site {
    /// A small site with all its Nodes.
    pub fn new(name: &'static str, roles: &[&str]) -> Self {
        let site = Self::without_nodes(name, roles, small());
        (0..site.model.nodes.len()).for_each(|node| site.add_node(node));
        site
    }

    pub fn without_nodes(name: &'static str, roles: &[&str], spec: Spec) -> Self {
        let model = Spec { prefix: Some(name.into()), ..spec }.build();
        let mut site = Self { name, model, folder: TempDir::new().unwrap(), token: String::new() };
        site.grant(&[&["base"], roles].concat());
        let request =
            json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
        site.token = text(
            &api::create(&site.within(&format!("serviceaccounts/{name}/token")), &request)["status"]
                ["token"],
        );
        site.connect_to(server());
        site.write_inputs();
        site
    }

    /// Applies the roles with only their names and namespaces changed.
    pub fn grant(&self, roles: &[&str]) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/kubernetes/rbac");
        let files = roles
            .iter()
            .map(|role| fs::read_to_string(folder.join(format!("{role}.yaml"))).unwrap());
        let mut yaml = files.collect::<Vec<_>>().join("---\n");
        for namespace in ["namespace: slurm", "namespace: node-feature-discovery"] {
            yaml = yaml.replace(namespace, "namespace: topofleet");
        }
        api::kubectl(&["create", "-f", "-"], &yaml.replace("topofleet", self.name));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The URL of a core resource in its namespace.
    pub fn within(&self, resource: &str) -> String {
        format!("/api/v1/namespaces/{}/{resource}", self.name)
    }

    pub fn connect_to(&self, address: SocketAddr) {
        self.connect_as(address, &json!({"token": self.token}));
    }

    pub fn connect_as(&self, address: SocketAddr, user: &Value) {
        let cluster = json!({"server": format!("https://{address}"), "certificate-authority": api::state("apiserver.crt")});
        let kubeconfig = json!({
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": self.name}}],
            "current-context": "c",
        });
        write(self.path("kubeconfig"), kubeconfig.to_string());
    }

    /// Kubernetes knows each node by a longer name than the fabric does.
    pub fn node(&self, index: usize) -> String {
        format!("{}.example.org", self.model.nodes[index].name)
    }

    pub fn node_object(&self, index: usize) -> Value {
        let (name, room) = (self.node(index), json!({"nvidia.com/gpu": "4", "pods": "10"}));
        json!({
            "metadata": {"name": name, "labels": {"site": self.name, "kubernetes.io/hostname": name}},
            "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
        })
    }

    pub fn add_node(&self, index: usize) {
        api::create(NODES, &self.node_object(index));
    }

    pub fn set_label(&self, index: usize, key: &str, value: Option<&str>) {
        api::patch(NODES, &self.node(index), &json!({"metadata": {"labels": {key: value}}}));
    }

    pub fn metadata(&self, index: usize) -> Value {
        api::get(NODES, &self.node(index)).unwrap()["metadata"].take()
    }

    pub fn label(&self, index: usize, key: &str) -> Option<String> {
        self.metadata(index)["labels"].get(key).map(text)
    }

    /// Puts the model in the files that the aggregator follows.
    pub fn write_inputs(&self) {
        write(self.path("domains"), domain_answers(&self.model.nodes));
        write(self.path("fabric"), self.model.ibnetdiscover());
    }

    /// `settings` goes in the `[kubernetes]` table.
    pub fn configure(&self, settings: &str) -> String {
        let (name, kubeconfig) = (self.name, self.path("kubeconfig"));
        let text = format!(
            "[settle]\nquiet = '100ms'\n[kubernetes]\nkubeconfig = {kubeconfig:?}\nname = '{name}'\n\
             node-selector = {{ site = '{name}' }}\n{settings}\n"
        );
        write(self.path("config.toml"), text).display().to_string()
    }

    /// The flags for its files.
    pub fn inputs(&self) -> Vec<String> {
        let path = |name| self.path(name).display().to_string();
        vec!["--ibnetdiscover".into(), path("fabric"), "--domains".into(), path("domains")]
    }

    pub fn serve(&self, settings: &str) -> Aggregator {
        self.serve_from(self.folder.path(), self.inputs(), settings)
    }

    pub fn serve_from(
        &self,
        folder: &Path,
        mut arguments: Vec<String>,
        settings: &str,
    ) -> Aggregator {
        arguments.extend(
            ["--publish", "kubernetes", "--config", &self.configure(settings)].map(Into::into),
        );
        Aggregator::start(folder, arguments)
    }

    pub fn remove(&self, settings: &str, flags: &[&str]) -> Finished {
        topofleet(
            [&["kubernetes", "remove", "--config", &self.configure(settings)], flags].concat(),
        )
    }

    pub fn nodes(&self) -> Vec<Value> {
        api::list(NODES, &format!("site={}", self.name))
    }

    /// Its objects in one collection.
    pub fn owned(&self, path: &str) -> Vec<Value> {
        api::list(path, &format!("app.kubernetes.io/managed-by={}", self.name))
    }

    /// The Nodes that share each value of a label.
    pub fn partition(&self, key: &str) -> Partition {
        let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
        for node in self.nodes() {
            if let Some(value) = node["metadata"]["labels"].get(key) {
                groups.entry(text(value)).or_default().insert(name_of(&node));
            }
        }
        groups.into_values().collect()
    }

    pub fn true_domains(&self) -> Partition {
        long_names(self.model.true_domains())
    }

    #[track_caller]
    pub fn wait_for_labels(&self) {
        let leaves = long_names(self.model.true_groups());
        wait_for("the true labels", || {
            self.partition(LEAF) == leaves && self.partition(DOMAIN) == self.true_domains()
        });
    }

    /// The writes that the server has had from its account, but for the Lease's and dry runs'.
    pub fn writes(&self) -> usize {
        let account = format!("\"username\":\"system:serviceaccount:{0}:{0}\"", self.name);
        let log = fs::read_to_string(api::state("audit.log")).unwrap_or_default();
        log.lines().filter(|line| line.contains(&account) && !line.contains("dryRun=All")).count()
    }

    #[track_caller]
    pub fn expect_writes(&self, count: usize) {
        // The server logs a request just after it answers.
        wait_for("the audit log", || self.writes() >= count);
        assert_eq!(self.writes(), count);
    }
}

pub fn long_names(groups: BTreeSet<BTreeSet<impl ToString>>) -> Partition {
    let long = |group: BTreeSet<_>| {
        group.iter().map(|name| ToString::to_string(name) + ".example.org").collect()
    };
    groups.into_iter().map(long).collect()
}

#[track_caller]
pub fn wait_for_status(aggregator: &Aggregator, text: &str) {
    wait_for(&format!("{text:?} in the status"), || {
        aggregator.ask(["status", "--json"]).stdout.contains(text)
    });
}

#[track_caller]
pub fn wait_for_no_finding(aggregator: &Aggregator, kind: &str) {
    wait_for(&format!("no {kind} finding"), || aggregator.findings(kind).is_empty());
}
