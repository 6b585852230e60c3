//! Fabric managers, as the simulator serves them over HTTPS, and a site's own source.

mod daemon;
mod files;
mod fuzz;
mod https;
mod inventories;
mod lldp;
mod managers;

use std::sync::Arc;

use tempfile::TempDir;
use topofleet::sources::{
    Fetch, FetchError, formats,
    remote::{netq, nmx, ufm},
};
use topofleet_common::{NodeName, Timestamp, service::config};
use topofleet_sim::{
    Cluster, Spec,
    servers::{Api, Server},
};
use topofleet_topology::{Evidence, Ledger, Settings, Source, SourceData, TopologyPlan};

const APIS: [Api; 3] = [Api::Netq, Api::Nmx, Api::Ufm];

/// Two pods of two racks of six trays: enough for several pages of every list.
fn model(spec: fn(usize) -> Spec) -> Cluster {
    Spec { nodes_per_unit: Some(6), nodes_per_domain: Some(6), ..spec(24) }.pods_of(2).build()
}

fn plan(sources: impl IntoIterator<Item = SourceData>) -> TopologyPlan {
    let source = |data| Source { data: Arc::new(data), ..Source::default() };
    let sources = sources.into_iter().enumerate().map(|(at, data)| (at.to_string(), source(data)));
    let evidence = Evidence { sources: sources.collect(), ..Evidence::default() };
    TopologyPlan::new(evidence, &Settings::default(), &Ledger::default(), Timestamp(0))
}

/// The nodes under each group that is just above the leaves.
fn pods(plan: &TopologyPlan) -> Vec<Vec<NodeName>> {
    let groups = &plan.topology.groups;
    let pods = groups.iter().filter(|group| group.tier == 1);
    pods.map(|pod| pod.children.iter().flat_map(|&at| groups[at].nodes.clone()).collect()).collect()
}

async fn fetched(api: Api, cluster: &Cluster) -> SourceData {
    Manager::start(api, cluster).await.client().data().await
}

fn site(description: serde_json::Value) -> SourceData {
    formats::site(description.to_string().as_bytes()).expect("a good description")
}

/// A stand-in server, and the settings that read it.
struct Manager {
    api: Api,
    server: Server,
    folder: TempDir,
    settings: String,
}

enum Client {
    Netq(netq::Source),
    Nmx(nmx::Source),
    Ufm(ufm::Source),
}

impl Manager {
    async fn start(api: Api, cluster: &Cluster) -> Self {
        let server = Server::start(api, Arc::new(cluster.source_data())).await.expect("a server");
        let folder = tempfile::tempdir().expect("a folder");
        let settings = server.settings(folder.path()).expect("a writable folder");
        Self { api, server, folder, settings }
    }

    fn client(&self) -> Client {
        self.client_with(&[], "")
    }

    /// Without the usual settings for `keys`, and with `more`.
    fn client_with(&self, keys: &[&str], more: &str) -> Client {
        let kept =
            self.settings.lines().filter(|line| !keys.iter().any(|key| line.starts_with(key)));
        let text = kept.chain([more]).collect::<Vec<_>>().join("\n");
        let client = match self.api {
            Api::Netq => config::parse(&text, "test").and_then(netq::Source::new).map(Client::Netq),
            Api::Nmx => config::parse(&text, "test").and_then(nmx::Source::new).map(Client::Nmx),
            Api::Ufm => config::parse(&text, "test").and_then(ufm::Source::new).map(Client::Ufm),
            Api::Netbox | Api::Nautobot | Api::Site => panic!("it has tests of its own"),
        };
        client.expect("good settings")
    }
}

impl Client {
    async fn fetch(&mut self) -> Result<SourceData, FetchError> {
        match self {
            Self::Netq(source) => source.fetch().await,
            Self::Nmx(source) => source.fetch().await,
            Self::Ufm(source) => source.fetch().await,
        }
    }

    async fn data(&mut self) -> SourceData {
        self.fetch().await.expect("the fetch succeeds")
    }

    /// Checks that a fetch fails with these words, and that no credential is among them.
    async fn fails_with(&mut self, expected: &str) -> FetchError {
        let Err(error) = self.fetch().await else {
            panic!("no failure, where {expected:?} was due")
        };
        let text = format!("{:#}", error.cause);
        assert!(text.contains(expected), "{text}");
        for secret in ["stand-in-", "netq-token", "cm8tdXNlcj", "wrong-password"] {
            assert!(!format!("{error:?}").contains(secret), "{text}");
        }
        error
    }
}
