//! Racks and pods with no uplink at all. The tree has them as fabrics of their own.

use std::collections::BTreeMap;

use super::compare::usual_ports;
use crate::{
    checks::{diagnosis::Diagnosis, remedies, view::View},
    collections::{grouped, tally},
    model::{Finding, Kind, Move, Severity, ledger::GroupId},
    wording::{counted, hosts},
};

/// Returns the switches of the groups that it has reported.
pub fn check(view: &View, diagnosis: &mut Diagnosis) -> Vec<usize> {
    let (survey, tiers, layout) = (view.survey, &view.tiers, &view.working.layout);
    let groups = tiers.families.iter().filter_map(|family| Some((family.group?, &family.uppers)));
    let groups: BTreeMap<_, _> = groups.filter(|(_, switches)| !switches.is_empty()).collect();
    let leaf_groups =
        grouped(view.members.keys().flat_map(|&leaf| layout.path(leaf).map(move |up| (up, leaf))));
    let kinds = |id: GroupId| {
        let leaves = leaf_groups.get(&id).into_iter().flatten();
        tally(leaves.map(|leaf| view.machines[leaf].kind))
    };
    let leads_only_down = |&switch: &usize| {
        survey.switches[switch].surveyed
            && survey.neighbours[switch].iter().all(|&far| tiers.leads_up(far, switch))
    };
    let mut reported = Vec::new();
    for (&id, &switches) in groups.iter().filter(|(_, all)| all.iter().all(leads_only_down)) {
        let (group, own_kinds) = (view.group(id), kinds(id));
        let has_place = switches.iter().any(|&switch| tiers.as_lower[switch].is_some());
        let is_peer = |(other, theirs): &(&GroupId, &&Vec<usize>)| {
            let alike = || {
                let size = (switches.len(), theirs.len());
                size.0 * 2 > size.1
                    && size.1 * 2 > size.0
                    && kinds(**other).iter().any(|it| own_kinds.iter().any(|own| own.0 == it.0))
            };
            view.group(**other).tier == group.tier
                && theirs.iter().filter(|&&switch| tiers.total(switch) > 0).count() * 2
                    > theirs.len()
                && if has_place { view.group(**other).parent == group.parent } else { alike() }
        };
        let peers: Vec<_> = groups.iter().filter(is_peer).map(|(_, &theirs)| theirs).collect();
        if peers.is_empty() {
            continue;
        }
        let members = leaf_groups.get(&id).into_iter().flatten().flat_map(|it| &view.members[it]);
        let message = format!(
            "group {} has no uplink, unlike {} of its tier, so {} cannot reach the rest",
            view.group_name(id),
            counted(peers.len(), "other group"),
            hosts(view.names(members.copied())),
        );
        let remedy = "Cable its switches to the tier above as its peers are, or check the power of \
             the switches there.";
        let peers = Vec::from_iter(peers.into_iter().flatten().copied());
        let moves = switches.iter().flat_map(|&switch| cabled_like(view, switch, &peers));
        let finding = Finding::new(Kind::MissingUplink, Severity::Critical, message, remedy)
            .with_switches(view.labels(switches.iter().copied()));
        diagnosis.found.push(remedies::with_work(finding, moves.collect()));
        reported.extend(switches);
    }
    reported
}

/// The uplinks that a switch with none should get. Where they go is told only if the peers agree.
pub fn cabled_like(view: &View, switch: usize, peers: &[usize]) -> Vec<Move> {
    let peers = Vec::from_iter(peers.iter().copied().filter(|&peer| view.tiers.total(peer) > 0));
    let one_plane = tally(peers.iter().map(|&peer| view.tiers.plane[peer])).len() == 1;
    let ports = usual_ports(view, &peers).into_iter().filter(|it| view.is_free(switch, it.0));
    let connection = |(port, upper): (_, Option<usize>)| Move::Connect {
        fixed: view.end(switch, port),
        to: upper.filter(|_| one_plane).map(|upper| view.end_at(upper, None)),
    };
    ports.map(connection).collect()
}
