//! The engines that keep custom objects: Kueue's and KAI's Topologies, and NFD's features.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use topofleet_common::NodeName;
use topofleet_topology::{
    Finding,
    kubernetes::{HOSTNAME, Labels, MANAGED_BY, levels_of, lint},
};

use super::{
    Config,
    client::{Object, Objects, Resource},
    findings,
    mirror::Mirror,
    worker::Pass,
    write::{Action, Write},
};

pub fn is_ours(object: &Object, config: &Config) -> bool {
    object.label(MANAGED_BY) == Some(&config.name)
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// The merge patch that turns `present` into `wanted`.
fn merge_patch(present: &Value, wanted: &Value) -> Value {
    let (Some(present), Some(wanted)) = (present.as_object(), wanted.as_object()) else {
        return wanted.clone();
    };
    let mut patch: Map<_, _> = present.keys().map(|key| (key.clone(), Value::Null)).collect();
    for (key, value) in wanted {
        patch.insert(key.clone(), merge_patch(present.get(key).unwrap_or(&Value::Null), value));
    }
    patch.into()
}

/// The write that gives an object the spec and labels of `wanted`, if it needs one.
pub fn upsert(present: Option<&Object>, wanted: &Value) -> Option<Write> {
    let Some(present) = present else { return Some(Write::create(wanted.clone())) };
    let labels = &wanted["metadata"]["labels"];
    let has = |(key, value): (&String, &Value)| present.label(key) == value.as_str();
    if present.spec == wanted["spec"] && labels.as_object().into_iter().flatten().all(has) {
        return None;
    }
    let patch = json!({"metadata": {"labels": labels}, "spec": merge_patch(&present.spec, &wanted["spec"])});
    Some(Write::to(present, Action::Patch(patch)))
}

/// The writes that delete our objects, but for those to `keep`.
pub fn deletions(objects: &Objects, config: &Config, keep: impl Fn(&str) -> bool) -> Vec<Write> {
    let going =
        objects.values().filter(|object| is_ours(object, config) && !keep(&object.metadata.name));
    let going = going.filter(|object| object.metadata.deletion_timestamp.is_none());
    going.map(|object| Write::to(object, Action::Delete)).collect()
}

/// Makes our objects in one collection exactly `wanted`.
async fn replace(
    pass: &mut Pass<'_>,
    mirror: &Mirror,
    wanted: &[Value],
) -> Result<(), Box<Finding>> {
    let (config, resource) = (&pass.cluster.config, mirror.resource()?);
    let wanted: BTreeMap<_, _> = wanted.iter().map(|object| (name_of(object), object)).collect();
    let plan = |objects: &Objects| {
        let mut writes = deletions(objects, config, |name| wanted.contains_key(name));
        let mut foreign = None;
        for (name, object) in &wanted {
            match objects.get(*name) {
                // One that has only lost our mark is taken back.
                Some(present)
                    if present.label(MANAGED_BY).is_some_and(|owner| owner != config.name) =>
                {
                    foreign.get_or_insert_with(|| findings::foreign_object(&resource, name));
                }
                present => writes.extend(upsert(present, object)),
            }
        }
        (writes, Vec::from_iter(foreign))
    };
    pass.converge(mirror, &plan).await
}

pub async fn sync_nfd(
    pass: &mut Pass<'_>,
    features: &Mirror,
    groups: &Mirror,
) -> Result<(), Box<Finding>> {
    let (config, view) = (&pass.cluster.config, pass.view()?);
    let (wanted, too_long) = view.node_features(&config.name, config.nfd.labels);
    let wanted_groups =
        if config.nfd.groups { view.node_feature_groups(&config.name) } else { Vec::new() };
    for objects in [&wanted, &wanted_groups] {
        lint::objects(objects, &BTreeMap::new()).map_err(findings::failed_lint)?;
    }
    if !too_long.is_empty() {
        let message = format!(
            "{} Nodes get no NodeFeature: NFD cannot refer to a name of over 63 characters",
            too_long.len()
        );
        pass.findings.push(
            findings::withheld(message, "Use the labels engine, or shorten the names.")
                .with_nodes(too_long),
        );
    }
    pass.count(wanted.len(), "NodeFeature");
    replace(pass, features, &wanted).await?;
    if config.nfd.groups {
        pass.count(wanted_groups.len(), "group");
    } else if groups.resource().is_err() {
        // They were not asked for, so their CRD and the permission need not be there.
        return Ok(());
    }
    replace(pass, groups, &wanted_groups).await
}

/// Creates the Topologies that are missing. One that exists is never changed, and is deleted only
/// in removal: its levels are immutable, and flavors and jobs refer to it.
pub async fn sync_topologies(pass: &mut Pass<'_>, mirror: &Mirror) -> Result<(), Box<Finding>> {
    if pass.removing {
        return replace(pass, mirror, &[]).await;
    }
    let (config, resource, view) = (&pass.cluster.config, mirror.resource()?, pass.view()?);
    let (wanted, labels) = (view.topologies(resource.version, &config.name), view.labels());
    lint::objects(&wanted, &labels).map_err(findings::failed_lint)?;
    let plan = |objects: &Objects| {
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
    pass.converge(mirror, &plan).await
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_patch_drops_the_keys_that_went() {
        let present =
            json!({"elements": {"a": "1", "b": "2"}, "labels": {"x": "y"}, "list": [1, 2]});
        let patch = merge_patch(&present, &json!({"elements": {"a": "3"}, "list": [2]}));
        assert_eq!(patch, json!({"elements": {"a": "3", "b": null}, "labels": null, "list": [2]}));
    }
}
