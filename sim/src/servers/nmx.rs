//! NMX: compute nodes, their GPUs and partitions, in pages.

use std::collections::BTreeMap;

use axum::http::{Method, StatusCode};
use serde_json::{Value, json};
use topofleet_common::DomainAnswer;

use super::{BASIC, LONGEST_PAGE, Reply, Request, State};

const GPUS_PER_TRAY: usize = 4;

pub(super) fn answer(state: &State, request: &Request) -> Reply {
    if request.authorization != BASIC {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let path = request.path.strip_prefix("/nmx/v1/").filter(|_| request.method == Method::GET);
    let (nodes, gpus, partitions) = inventory(state);
    let page = |all| {
        let limit = request.number("limit").map_or(LONGEST_PAGE, |limit| limit.min(LONGEST_PAGE));
        state.page(all, request.number("offset").unwrap_or(0), limit).into()
    };
    match path {
        Some("compute-nodes/count") => Ok(json!({"total": nodes.len()})),
        Some("gpus/count") => Ok(json!({"total": gpus.len()})),
        Some("compute-nodes") => Ok(page(nodes)),
        Some("gpus") => Ok(page(gpus)),
        Some("partitions") => Ok(partitions.into()),
        _ => Err(StatusCode::NOT_FOUND),
    }
}

fn inventory(state: &State) -> (Vec<Value>, Vec<Value>, Vec<Value>) {
    let id = |kind: u32, number: usize| format!("{kind:08x}{number:016x}");
    let (mut nodes, mut gpus, mut members) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (at, tray) in state.data[0].trays.iter().enumerate() {
        let DomainAnswer::Member(domain) = &tray.answer else { continue };
        let location = tray.location.as_ref().map(|key| {
            json!({"ChassisID": 1, "ChassisSerialNumber": key.chassis_serial, "SlotID": key.slot, "TrayIndex": key.tray, "HostID": 1})
        });
        let own: Vec<_> = (0..GPUS_PER_TRAY).map(|gpu| id(1, at * GPUS_PER_TRAY + gpu)).collect();
        gpus.extend(own.iter().zip(1..).map(|(id, device)| {
            json!({
                "ID": id, "DomainUUID": domain.cluster, "LocationInfo": location, "DeviceID": device,
                "DeviceUID": u64::MAX - device, "PartitionID": domain.clique, "Health": "HEALTHY",
            })
        }));
        nodes.push(json!({
            "ID": id(2, at), "Name": tray.node, "DomainUUID": domain.cluster, "LocationInfo": location,
            "GpuIDList": own, "Health": "HEALTHY",
        }));
        members.entry(domain).or_default().extend(own);
    }
    let partitions = members.into_iter().enumerate().map(|(at, (domain, members))| {
        json!({"ID": id(3, at), "PartitionID": domain.clique.unwrap_or(0), "Type": "ID_BASED", "Health": "HEALTHY", "Members": members})
    });
    (nodes, gpus, partitions.collect())
}
