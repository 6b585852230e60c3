//! What the configuration already does, which is all that a request can set going.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use topofleet_topology::{TopologyPlan, slurm::Version};

use crate::{
    api::Setup,
    core::{EngineId, Scheduler},
    engines::kubernetes::Engine,
};

pub struct Outputs<'a> {
    pub setup: &'a Setup,
    pub plan: &'a TopologyPlan,
}

impl Outputs<'_> {
    /// Each file, with the engine that writes it.
    fn files(&self) -> Vec<(EngineId, PathBuf)> {
        let (mut files, slurm) = (self.setup.files.clone(), &self.setup.slurm);
        if slurm.enabled() {
            let folders = [&slurm.directory, &slurm.apply_directory];
            files.extend(folders.map(|dir| {
                (EngineId::Scheduler(Scheduler::Slurm), dir.join(slurm.format.file_name()))
            }));
        }
        files
    }

    pub fn slurm_version(&self) -> Option<Version> {
        self.setup.slurm.version
    }

    /// For a request that names none, where Topograph would read its own configuration.
    pub fn usual_engine(&self) -> &'static str {
        let only_kubernetes = self.files().is_empty() && self.setup.kubernetes_is_on;
        if only_kubernetes { "k8s" } else { "slurm" }
    }

    /// Follows links, since Slurm's own path is one. The path returned is the configuration's.
    pub fn engine_writing(&self, asked: &Path) -> Option<(EngineId, PathBuf)> {
        let real = asked.canonicalize().ok();
        let same =
            |path: &Path| path == asked || (real.is_some() && path.canonicalize().ok() == real);
        self.files().into_iter().find(|(_, path)| same(path))
    }

    /// The parameters of each source that goes by this name. Agents make a cloud one too.
    pub fn provider_parameters(&self, name: &str) -> Vec<Value> {
        let sources = self.setup.providers.iter().filter(|(own, _)| own == name);
        let cloud = if name == "oci-imds" { "oci" } else { name };
        let by_agents = self.plan.metadata_services().contains(cloud).then(|| json!({}));
        sources.map(|(_, parameters)| parameters.clone()).chain(by_agents).collect()
    }

    pub fn node_selector(&self) -> Option<Value> {
        self.setup.kubernetes_is_on.then(|| json!(self.setup.kubernetes.node_selector))
    }

    pub fn has_domains(&self) -> bool {
        self.plan.topology.blocks.iter().any(|block| block.domain.is_some())
    }

    /// The settings of a Kubernetes engine that is on, under Topograph's names.
    pub fn kubernetes_parameters(&self, name: &str) -> Option<Value> {
        let config = self.setup.kubernetes_is_on.then_some(&self.setup.kubernetes)?;
        let slinky = &config.slinky;
        let (engine, mut parameters) = match name {
            "slinky" => (
                Engine::Slinky,
                json!({
                    "namespace": slinky.namespace,
                    "podSelector": {"matchLabels": slinky.pod_selector},
                    "topologyConfigmapName": slinky.config_map,
                    "topologyConfigPath": slinky.key(),
                    "plugin": format!("topology/{}", slinky.format.unwrap_or_default()),
                    "blockSizes": slinky.block_sizes.as_ref().map(|sizes| sizes.as_slice()),
                    "useDynamicNodes": slinky.annotate_nodes,
                }),
            ),
            "nfd" => (Engine::Nfd, json!({"namespace": config.nfd.namespace})),
            _ => (
                Engine::Labels,
                json!({"fabricLabels": config.keys.fabric, "acceleratorLabel": config.keys.domain}),
            ),
        };
        parameters["nodeSelector"] = json!(config.node_selector);
        parameters["acceleratorDomainSourceLabel"] = json!(config.domain_source_label);
        config.engines().iter().any(|&(on, _)| on == engine).then_some(parameters)
    }
}

#[cfg(test)]
mod tests {
    use topofleet_common::{Timestamp, service::config::parse};
    use topofleet_topology::{Evidence, Ledger, Settings};

    use super::{super::job::Job, *};

    fn ask(provider: Value, engine: Value) -> Result<Job, String> {
        let settings =
            "node-selector = { gpu = 'yes' }\nslinky = { mode = 'write', block-sizes = [4, 8] }";
        let setup = Setup {
            kubernetes: parse(settings, "a.toml").unwrap(),
            kubernetes_is_on: true,
            providers: vec![("netq".into(), json!({"apiUrl": "https://netq.example.org/"}))],
            ..Setup::default()
        };
        let plan = TopologyPlan::new(
            Evidence::default(),
            &Settings::default(),
            &Ledger::default(),
            Timestamp(0),
        );
        let request = json!({"provider": provider, "engine": engine});
        Job::new(request, &Outputs { setup: &setup, plan: &plan }).map_err(|error| error.message)
    }

    #[test]
    fn a_request_may_repeat_the_configuration_and_not_differ_from_it() {
        let selecting = |name, gpu| json!({"name": name, "params": {"nodeSelector": {"gpu": gpu}}});
        let netq = json!({
            "name": "netq",
            "creds": {"username": "a", "password": "b"},
            "params": {"apiUrl": "https://netq.example.org"},
        });
        let by_label = |key| {
            let accelerator =
                json!({"source": "kubernetes-label", "kubernetesLabel": {"key": key}});
            json!({"name": "dra", "params": {"accelerator": accelerator}})
        };
        let slinky = |sizes| json!({"name": "slinky", "params": {"blockSizes": sizes}});
        for (provider, engine) in [
            (netq.clone(), selecting("", "yes")),
            (selecting("infiniband-k8s", "yes"), json!({"name": "k8s"})),
            (selecting("dra", "yes"), json!({"name": "k8s"})),
            (by_label("nvidia.com/gpu.clique"), slinky("4,8")),
        ] {
            let job = ask(provider, engine).unwrap();
            assert!(matches!(job, Job::Wake(EngineId::Scheduler(Scheduler::Kubernetes))));
        }
        for (provider, engine, cause) in [
            (netq.clone(), selecting("k8s", "no"), "engine.params.nodeSelector"),
            (netq.clone(), selecting("nfd", "yes"), "it is off"),
            (netq, slinky("4,16"), "engine.params.blockSizes"),
            (selecting("dra", "no"), json!({}), "kubernetes.node-selector"),
            (by_label("example.org/rack"), json!({}), "kubernetes.domain-source-label"),
            (json!({"params": {"trimTiers": "1"}}), json!({}), "topology.trim-tiers"),
        ] {
            let error = ask(provider, engine).err().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }
}
