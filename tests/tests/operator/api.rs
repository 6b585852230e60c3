//! The JSON API against its own OpenAPI document.

use serde_json::Value;
use topofleet_sim::{Spec, model::Link};
use topofleet_tests::{Aggregator, wait_for};

use crate::site::Site;

/// Every field is documented with the type that it has, and every required one is there.
fn conforms(value: &Value, schema: &Value, document: &Value) -> bool {
    if let Some(reference) = schema["$ref"].as_str() {
        return conforms(value, document.pointer(&reference[1..]).expect(reference), document);
    }
    if let Some(choices) = schema["oneOf"].as_array() {
        return choices.iter().any(|choice| conforms(value, choice, document));
    }
    if let Some(parts) = schema["allOf"].as_array() {
        return parts.iter().all(|part| {
            let part =
                part["$ref"].as_str().and_then(|to| document.pointer(&to[1..])).unwrap_or(part);
            let mut share = value.as_object().cloned().unwrap_or_default();
            share.retain(|key, _| part["properties"].get(key).is_some());
            conforms(&share.into(), part, document)
        });
    }
    let is = |kind: &str| schema["type"].to_string().contains(kind);
    match value {
        Value::Null => is("null"),
        Value::Bool(_) => is("boolean"),
        Value::Number(_) => is("integer"),
        Value::String(_) => {
            is("string") && schema["enum"].as_array().is_none_or(|e| e.contains(value))
        }
        Value::Array(items) => items.iter().all(|item| conforms(item, &schema["items"], document)),
        Value::Object(_) if *schema == serde_json::json!({"type": "object"}) => true,
        Value::Object(fields) => {
            let mut required = schema["required"].as_array().into_iter().flatten();
            let of = |key| schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
            required.all(|key| key.as_str().is_some_and(|key| fields.contains_key(key)))
                && fields.iter().all(|(key, field)| conforms(field, of(key), document))
        }
    }
}

#[test]
fn every_documented_route_answers_as_documented() {
    let job = "JobId=1 JobState=RUNNING StartTime=1700000000 NodeList=gb001-[01-02]";
    let config = format!("[slurm]\nscontrol = ['sh', '-c', 'echo \"{job}\"']");
    let mut site = Site::with(Spec::gb200(72).pods_of(2).build(), &config);
    site.change(|cluster| {
        cluster.pull_cable(0, 0);
        cluster.split_partition(0..6, 7);
        cluster.replace_adapter(20, 0);
        cluster.trunks[0].link = Link::Slow;
    });
    site.server.wait_for_finding("missing-link");
    site.say("silence --kind slow-link --for 1h --reason known");
    let document = site.http("GET /api/v1/openapi.json", &[], "").json();
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let target = reference.split('"').next().unwrap();
        assert!(document.pointer(target).is_some(), "{target} is not defined");
    }
    let reader = format!("Bearer {}", site.read("state/read-token").trim());
    let mut checked = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = path.replace("switches/{name}", "switches/SU001-LEAF0");
        let path = path.replace("allocation", "allocation?nodes=gb001-01");
        let path = path.replace("{name}", "gb001-01").replace("{id}", "1");
        for (method, operation) in methods.as_object().unwrap() {
            let is_private = method == "get" && operation["security"][0].get("token").is_some();
            let headers = &[("authorization", &*reader)][..usize::from(is_private)];
            let reply = site.http(&format!("{} {path}", method.to_uppercase()), headers, "");
            let (code, case) = if method == "get" { (200, "200") } else { (401, "default") };
            assert_eq!(reply.code, code, "{method} {path}");
            let schema = &operation["responses"][case]["content"]["application/json"]["schema"];
            assert!(schema.is_null() || conforms(&reply.json(), schema, &document), "{path}");
            checked += usize::from(!schema.is_null());
        }
    }
    assert_eq!(checked, 28);
    for (request, code) in [
        ("GET /api/v1/nodes?helth=ok", 400),
        ("GET /api/v1/topology?revision=x", 400),
        ("GET /api/v2/status", 404),
        ("PUT /api/v1/status", 405),
    ] {
        let reply = site.http(request, &[], "");
        assert!(reply.code == code && reply.json()["error"].is_string(), "{request}");
    }
}

#[test]
fn an_aggregator_with_nothing_to_publish_is_alive_and_not_ready() {
    let folder = tempfile::tempdir().unwrap();
    let server = Aggregator::start(folder.path(), ["--nodes", "n[1-4]"]);
    assert_eq!(server.get("/healthz"), Some((200, "OK\n".into())));
    wait_for("the reason", || server.ask(["status"]).stdout.contains("only 0 of 4 nodes"));
    assert_eq!(server.ask(["status"]).code, Some(1));
    assert_eq!(server.get("/readyz").unwrap().0, 503);
    assert_eq!(server.metric("topofleet_ready"), Some(0.0));
    assert!(server.ask(["diff"]).success().contains("+ n[1-4]"));
}
