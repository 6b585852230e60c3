//! One comparison of what an engine wants with what the cluster has.

use topofleet_topology::{Finding, Topology, kubernetes::View};

use super::{
    client::{Failure, Objects, Resource},
    cluster::Cluster,
    findings,
    mirror::Mirror,
    nodes,
    ownership::{Orphans, is_ours},
    write::Write,
    writer::Writer,
};

/// HyperNodes take two rounds a tier at worst, and there are at most 15 tiers.
const MAX_ROUNDS: usize = 40;

/// What an engine has to hand in one comparison.
pub struct Pass<'a> {
    pub cluster: &'a Cluster,
    /// Empty in removal.
    pub topology: &'a Topology,
    pub removing: bool,
    pub writer: &'a mut Writer,
    pub orphans: &'a mut Orphans,
    pub findings: Vec<Finding>,
    pub counts: Vec<String>,
}

/// From the objects as they are: writes that are safe in any order, and what is amiss.
type Compare<'a> = dyn Fn(&Objects) -> (Vec<Write>, Vec<Finding>) + Sync + 'a;

impl<'a> Pass<'a> {
    /// The selected Nodes that have a place.
    pub fn view(&self) -> Result<View<'a>, Box<Finding>> {
        let located = nodes::located(self.cluster, self.topology);
        let view = View::of(self.topology, &self.cluster.config.keys, located);
        self.refuse_empty(view.is_empty())?;
        Ok(view)
    }

    /// A mistyped selector must not wipe out what is published.
    pub fn refuse_empty(&self, is_empty: bool) -> Result<(), Box<Finding>> {
        if !is_empty || self.removing {
            return Ok(());
        }
        Err(Box::new(findings::withheld(
            "no selected Node has a place in the topology, so Kubernetes keeps what it has".into(),
            "Check node-selector in [kubernetes], and compare `topofleet nodes` with `kubectl get nodes`.",
        )))
    }

    /// Adds to the line in `topofleet status`.
    pub fn count(&mut self, count: usize, noun: &str) {
        self.counts.push(format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
    }

    pub async fn write_nodes(&mut self, writes: Vec<Write>) -> Result<(), Box<Finding>> {
        let nodes = &self.cluster.nodes;
        let mut landed =
            |_: &str, node: Option<_>| node.into_iter().for_each(|node| nodes.written(node));
        self.writer.apply(&nodes.resource()?, writes, &mut landed).await;
        Ok(())
    }

    /// Compares and writes until nothing is left that can be written now.
    pub async fn converge(
        &mut self,
        mirror: &Mirror,
        compare: &Compare<'_>,
    ) -> Result<(), Box<Finding>> {
        let resource = mirror.resource()?;
        let (mut writes, mut found) = compare(&mirror.state().objects);
        // Only a fresh list is safe to write from: the watch may lag behind our own writes, and one
        // that timed out may yet have landed.
        if self.writer.any_due(&resource, &writes) {
            let client = &self.cluster.client;
            let listed = self.list(&resource, &writes).await;
            let mut objects =
                listed.map_err(|why| findings::failed(client, "list", &resource, &why))?;
            for _ in 0..MAX_ROUNDS {
                (writes, found) = compare(&objects);
                let mut landed = |name: &str, object: Option<_>| match object {
                    Some(object) => drop(objects.insert(name.into(), object)),
                    None => drop(objects.remove(name)),
                };
                if self.writer.apply(&resource, writes, &mut landed).await == 0 {
                    break;
                }
            }
            found.extend(self.stuck_deletion(&resource, &objects));
        } else {
            self.writer.postpone(&resource, &writes);
            found.extend(self.stuck_deletion(&resource, &mirror.state().objects));
        }
        self.findings.append(&mut found);
        Ok(())
    }

    /// Also fetches by name each object whose `create` met a conflict. The selector may hide it, as
    /// when it has lost our label.
    async fn list(&mut self, resource: &Resource, writes: &[Write]) -> Result<Objects, Failure> {
        let client = &self.cluster.client;
        let (mut objects, _) = client.list(resource, &|_| {}).await?;
        for write in writes {
            if !objects.contains_key(&write.name) && self.writer.found_name_taken(resource, write) {
                let field_selector = Some(format!("metadata.name={}", write.name));
                let one = Resource { label_selector: None, field_selector, ..resource.clone() };
                objects.append(&mut client.list(&one, &|_| {}).await?.0);
            }
        }
        Ok(objects)
    }

    fn stuck_deletion(&self, resource: &Resource, objects: &Objects) -> Option<Finding> {
        let mut ours = objects.values().filter(|object| is_ours(object, &self.cluster.config));
        let held = ours.find(|object| object.metadata.deletion_timestamp.is_some())?;
        Some(findings::finalizer(resource, &held.metadata.name))
    }
}
