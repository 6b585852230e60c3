//! GUIDs and names that do not identify one machine.

use foldhash::HashMap;
use topofleet_common::SmolStr;

use super::{diagnosis::Diagnosis, view::View};
use crate::{
    collections::{grouped, tally, usual},
    infer::survey::Link,
    model::{Finding, Kind, Severity, Subject},
    wording::{counted, hosts, list},
};

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    contested_guids(view, diagnosis);
    repeated_guids(view, diagnosis);
    ambiguous_names(view, diagnosis);
    repeated_names(view, diagnosis);
}

fn contested_guids(view: &View, diagnosis: &mut Diagnosis) {
    let contests = view.survey.contests.iter();
    for ((claimants, keeper), guids) in
        grouped(contests.map(|c| ((&c.claimants, &c.keeper), c.guid)))
    {
        let outcome = match keeper {
            Some(keeper) => format!("{keeper} had it first and keeps it"),
            None => "it places neither".into(),
        };
        let guids = list(guids.iter().map(ToString::to_string));
        let message =
            format!("the agents of {} all report port GUID {guids}; {outcome}", hosts(claimants));
        let remedy = "Look for two agents on one machine, or a GUID that was cloned or set twice. Run \
             `topofleet forget` for a node that is gone.";
        diagnosis.found.push(
            Finding::new(Kind::GuidConflict, Severity::Critical, message, remedy)
                .with_nodes(claimants.clone()),
        );
    }
}

fn repeated_guids(view: &View, diagnosis: &mut Diagnosis) {
    let survey = view.survey;
    // The planes of one XDR port share its GUID under different port numbers.
    let key = |link: &Link| {
        Some((link.guid, survey.endpoint(link)?.port)).filter(|_| !link.guid.is_derived())
    };
    let mut counts = HashMap::<_, usize>::default();
    survey.links.iter().filter_map(key).for_each(|key| *counts.entry(key).or_default() += 1);
    let repeated = survey
        .links
        .iter()
        .filter_map(|link| Some((key(link).filter(|key| counts[key] > 1)?, link)));
    for ((guid, _), links) in grouped(repeated) {
        let mut sockets: Vec<_> = links.iter().map(|link| view.socket(link)).collect();
        sockets.sort();
        let message =
            format!("port GUID {guid} is on {}: {}", counted(links.len(), "cable"), list(sockets));
        let remedy = "Give one of the adapters its own GUID again; the subnet manager routes to only \
             one of them.";
        let finding = Finding::new(Kind::GuidConflict, Severity::Critical, message, remedy)
            .with_nodes(view.names(links.iter().filter_map(|link| link.host)))
            .with_switches(view.labels(links.iter().map(|link| link.switch)))
            .about([Subject::Guid(guid)]);
        diagnosis.found.push(finding);
    }
}

fn ambiguous_names(view: &View, diagnosis: &mut Diagnosis) {
    let ambiguities = view.survey.ambiguities.iter().map(|one| ((&one.name, &one.candidates), ()));
    for (name, candidates) in grouped(ambiguities).into_keys() {
        let names = list(candidates.iter().map(ToString::to_string));
        let message = format!("{name} fits {names}, and topofleet does not guess between them");
        let remedy = "Give the agent the scheduler's exact name for its node, with --node-name.";
        diagnosis.found.push(
            Finding::new(Kind::AmbiguousName, Severity::Warning, message, remedy)
                .with_nodes(candidates.clone()),
        );
    }
}

/// One host name with the same device twice, and more cables than its peers.
fn repeated_names(view: &View, diagnosis: &mut Diagnosis) {
    let survey = view.survey;
    let Some(whole) =
        usual(view.scheduled().map(|host| survey.compute_links(host).count()).filter(|&n| n > 0))
    else {
        return;
    };
    for host in view.scheduled().filter(|&host| survey.compute_links(host).count() > whole) {
        let described = survey.compute_links(host).filter(|link| survey.data_port(link).is_none());
        let devices = grouped(described.map(|link| (survey.device(link), link)));
        let groups =
            |links: &[&Link]| tally(links.iter().map(|link| view.homes[link.switch])).len();
        let twice = |(device, links): &(SmolStr, Vec<&Link>)| match device.is_empty() {
            true => groups(links) > 1 && links.len() >= 2 * whole,
            false => tally(links.iter().map(|link| link.guid)).len() > 1,
        };
        let Some((_, links)) = devices.into_iter().find(twice) else { continue };
        let sockets = list(links.iter().map(|link| view.socket(link)));
        let message = format!(
            "several machines call themselves {}: its adapters are in {sockets}",
            view.name(host)
        );
        let remedy = "Correct the host name or the adapter description of the wrong one, or run \
             topofleet-agent on the right one.";
        let finding = Finding::new(Kind::DuplicateName, Severity::Warning, message, remedy)
            .with_nodes(view.names([host]))
            .with_switches(view.labels(links.iter().map(|link| link.switch)));
        diagnosis.found.push(finding);
        diagnosis.namesakes.insert(host);
    }
}
