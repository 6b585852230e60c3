//! The engines that keep Kueue's and KAI's Topologies.

use std::collections::BTreeMap;

use topofleet_common::NodeName;
use topofleet_topology::{
    Finding,
    kubernetes::{HOSTNAME, Labels, levels_of, lint},
};

use super::{
    client::{Object, Objects, Resource, name_of},
    findings,
    mirror::Mirror,
    objects::replace,
    ownership::is_ours,
    pass::Pass,
    write::Write,
};

/// Creates the Topologies that are missing. One that exists is never changed, and is deleted only
/// in removal: its levels are immutable, and flavors and jobs refer to it.
pub async fn sync(pass: &mut Pass<'_>, mirror: &Mirror) -> Result<(), Box<Finding>> {
    if pass.removing {
        return replace(pass, mirror, &[]).await;
    }
    let (config, resource, view) = (&pass.cluster.config, mirror.resource()?, pass.view()?);
    let (wanted, labels) = (view.topologies(resource.version, &config.name), view.labels());
    lint::objects(&wanted, &labels).map_err(findings::failed_lint)?;
    let compare = |objects: &Objects| {
        let missing = wanted.iter().filter(|object| !objects.contains_key(name_of(object)));
        let judge = |present: &Object| {
            let wanted = wanted.iter().find(|object| name_of(object) == present.metadata.name);
            (wanted.is_some() || is_ours(present, config)).then_some(())?;
            misfit(
                &resource,
                present,
                &wanted.map(|it| levels_of(&it["spec"])).unwrap_or_default(),
                &labels,
            )
        };
        (
            missing.cloned().map(Write::create).collect(),
            objects.values().filter_map(judge).collect(),
        )
    };
    pass.count(wanted.len(), "Topology object");
    pass.converge(mirror, &compare).await
}

fn misfit(
    resource: &Resource,
    present: &Object,
    wanted: &[&str],
    labels: &BTreeMap<NodeName, Labels>,
) -> Option<Finding> {
    let levels = levels_of(&present.spec);
    if levels == wanted {
        return None;
    }
    let usable = |levels: &[&str]| {
        let written = || levels.iter().filter(|key| **key != HOSTNAME);
        labels.values().filter(|labels| written().all(|key| labels.contains_key(*key))).count()
    };
    let left_out =
        if wanted.is_empty() { 0 } else { usable(wanted).saturating_sub(usable(&levels)) };
    let why = lint::levels(&levels, labels).err();
    let why = why.or_else(|| (left_out > 0).then(|| format!("{left_out} Nodes lack one of them")));
    Some(findings::levels(resource, &present.metadata.name, why, wanted))
}
