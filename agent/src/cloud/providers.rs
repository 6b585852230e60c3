//! The pages of each cloud's metadata service.

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use topofleet_common::report::Instance;

use super::{
    Provider,
    http::{Refusal, Service, optional},
};

/// An OCID is the longest ID, at up to 255 characters.
const LONGEST_ID: usize = 255;
const MOST_TIERS: usize = 8;

pub async fn read(provider: Provider, service: &Service) -> Result<Instance> {
    let instance = match provider {
        Provider::Gcp => gcp(service).await?,
        Provider::Oci => oci(service).await?,
        Provider::Nebius => nebius(service).await?,
        Provider::Nscale => nscale(service).await?,
        Provider::Aws => aws(service).await?,
        Provider::Azure => azure(service).await?,
        Provider::Auto => bail!("no cloud is chosen"),
    };
    let mut ids = instance.id.iter().chain(&instance.path).chain(&instance.domain);
    ensure!(
        (instance.id.is_some() || !instance.path.is_empty())
            && instance.path.len() <= MOST_TIERS
            && ids.all(|id| is_id(id)),
        "{} does not answer as the metadata service of {} does",
        service.0,
        instance.scope
    );
    Ok(instance)
}

/// Tells an ID from the error page of a proxy.
fn is_id(text: &str) -> bool {
    text.len() <= LONGEST_ID && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'<')
}

/// Empty for a field that is absent or null.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

async fn gcp(service: &Service) -> Result<Instance> {
    const HEADER: &str = "Metadata-Flavor: Google";
    let path = |page| format!("/computeMetadata/v1/instance/{page}");
    let id = service.text("GET", &path("id"), HEADER).await?;
    let machine = optional(service.text("GET", &path("machine-type"), HEADER).await)?;
    let machine = machine.unwrap_or_default();
    let topology = service.json(&path("attributes/physical_host_topology"), HEADER).await;
    if let Some(place) = optional(topology)? {
        let subblock = place.get("subBlock").unwrap_or(&place["subblock"]);
        return Ok(Instance::gcp(
            &id,
            &machine,
            [&place["cluster"], &place["block"], subblock].map(text),
        ));
    }
    // The older key is /BLOCK/SUBBLOCK/HOST.
    let older = optional(service.text("GET", &path("attributes/physical_host"), HEADER).await)?;
    let tiers = match older.as_deref().unwrap_or_default().split('/').collect::<Vec<_>>()[..] {
        ["", block, subblock, _] => ["", block, subblock],
        _ => [""; 3],
    };
    Ok(Instance::gcp(&id, &machine, tiers))
}

async fn oci(service: &Service) -> Result<Instance> {
    const HEADER: &str = "Authorization: Bearer Oracle";
    let id = service.text("GET", "/opc/v2/instance/id", HEADER).await?;
    let of = |data: &Value| {
        let tiers = ["customerHPCIslandId", "customerNetworkBlock", "customerLocalBlock"];
        Instance::oci(
            &id,
            tiers.map(|key| text(&data[key])),
            text(&data["customerGpuMemoryFabric"]),
        )
    };
    let is_placed = |instance: &Instance| !instance.path.is_empty();
    let own_page = service.json("/opc/v2/host/rdmaTopologyData", HEADER).await;
    if let Some(instance) = own_page.ok().map(|data| of(&data)).filter(is_placed) {
        return Ok(instance);
    }
    // Outside a capacity topology, the rack stands in for the local block.
    let host = optional(service.json("/opc/v2/host", HEADER).await)?.unwrap_or_default();
    let by_rack =
        || Instance::oci(&id, ["", text(&host["networkBlockId"]), text(&host["rackId"])], "");
    Ok(Some(of(&host["rdmaTopologyData"])).filter(is_placed).unwrap_or_else(by_rack))
}

async fn nebius(service: &Service) -> Result<Instance> {
    let data = service.json("/v1/instance-data", "Metadata: true").await?;
    let path = data["infiniband_topology_path"].as_array().into_iter().flatten();
    let path: Vec<_> = path.map(|id| text(id).to_owned()).collect();
    Ok(Instance::nebius(text(&data["id"]), text(&data["gpu_cluster_id"]), &path, ""))
}

async fn nscale(service: &Service) -> Result<Instance> {
    let meta = &service.json("/openstack/latest/meta_data.json", "").await?["meta"];
    let id = meta.get("serverID").unwrap_or(&meta["region:server_id"]);
    Ok(Instance::new("nscale", text(id), [""; 0], ""))
}

async fn aws(service: &Service) -> Result<Instance> {
    let lifetime = "X-aws-ec2-metadata-token-ttl-seconds: 60";
    let token = service.text("PUT", "/latest/api/token", lifetime).await?;
    ensure!(is_id(&token), "{} gives no usable session token", service.0);
    let header = format!("X-aws-ec2-metadata-token: {token}");
    let id = service.text("GET", "/latest/meta-data/instance-id", &header).await?;
    Ok(Instance::new("aws", &id, [""; 0], ""))
}

async fn azure(service: &Service) -> Result<Instance> {
    let ask = async |version: &str| {
        let path = format!("/metadata/instance/compute?api-version={version}&format=json");
        service.json(&path, "Metadata: true").await
    };
    let machine = match ask("2025-11-11").await {
        Err(error) if matches!(error.downcast_ref(), Some(Refusal(400 | 404))) => {
            ask("2021-10-01").await?
        }
        other => other?,
    };
    // Placement groups share no fabric.
    let mut path = ["placementGroupId", "interconnectGroupId", "interconnectSubgroupId"]
        .map(|key| text(&machine[key]));
    if path[1..] == ["", ""] {
        // Despite its name, this tag holds a subgroup.
        let mut tags = machine["tagsList"].as_array().into_iter().flatten();
        let tag = tags.find(|tag| tag["name"] == "Platform_Interconnect_Group");
        path[2] = tag.map_or("", |tag| text(&tag["value"]));
    }
    let is_rack = text(&machine["vmSize"]).contains("_GB");
    Ok(Instance::new("azure", text(&machine["vmId"]), path, if is_rack { path[2] } else { "" }))
}
