//! The writes that make a collection of custom objects what an engine wants.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use topofleet_topology::{Finding, kubernetes::MANAGED_BY};

use super::{
    client::{Object, Objects, name_of},
    config::Config,
    findings,
    mirror::Mirror,
    ownership::is_ours,
    pass::Pass,
    write::{Action, Write},
};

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
pub async fn replace(
    pass: &mut Pass<'_>,
    mirror: &Mirror,
    wanted: &[Value],
) -> Result<(), Box<Finding>> {
    let (config, resource) = (&pass.cluster.config, mirror.resource()?);
    let wanted: BTreeMap<_, _> = wanted.iter().map(|object| (name_of(object), object)).collect();
    let compare = |objects: &Objects| {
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
    pass.converge(mirror, &compare).await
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
