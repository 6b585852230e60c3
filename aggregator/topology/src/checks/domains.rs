//! NVLink domains that are short of trays, or that straddle pods.

use super::{diagnosis::Diagnosis, view::View};
use crate::{
    collections::grouped,
    model::{Finding, Kind, Severity, Subject},
    wording::{counted, hosts, list},
};

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    let topology = &view.plan.topology;
    let domains = topology.blocks.iter().filter_map(|block| Some((block.domain.as_ref()?, block)));
    let short = domains.clone().filter(|(_, block)| block.nodes.len() < topology.block_size);
    for (cluster, blocks) in grouped(short.map(|(domain, block)| (&domain.cluster, block))) {
        let sizes = blocks
            .iter()
            .map(|block| format!("{} has {}", block.name, counted(block.nodes.len(), "tray")));
        let message = format!(
            "in NVLink cluster {cluster}, block {}, where a full domain has {}",
            list(sizes),
            topology.block_size
        );
        let remedy = "Unless it was built or partitioned that way, look for trays that are off or in \
             no domain. A job or segment of the full size does not fit there.";
        diagnosis.found.push(
            Finding::new(Kind::DomainShort, Severity::Info, message, remedy)
                .about([Subject::Domain(cluster.to_string().into())]),
        );
    }
    for (domain, block) in domains {
        let placed = block
            .nodes
            .iter()
            .map(|node| (node, &topology.nodes[node]))
            .filter(|(_, at)| topology.is_placed(at))
            .filter(|(node, _)| {
                !view.survey.host(node).is_some_and(|h| view.working.is_in_cloud(h))
            });
        let pod = |group| topology.path(group).find(|group| group.tier == 1).map(|pod| &pod.name);
        let pods = grouped(placed.filter_map(|(node, at)| Some((pod(at.group)?, node.clone()))));
        if pods.len() > 1 {
            let shares = pods.iter().map(|(pod, nodes)| format!("{} in {pod}", hosts(nodes)));
            let message = format!("NVLink domain {domain} straddles pods: {}", list(shares));
            let remedy = "Cable all the domain's trays to one pod. Until then a job in this block \
                 crosses the core.";
            let nodes = pods.into_values().flatten();
            diagnosis.found.push(
                Finding::new(Kind::DomainStraddlesPods, Severity::Warning, message, remedy)
                    .with_nodes(nodes)
                    .about([Subject::Domain(domain.to_string().into())]),
            );
        }
    }
}
