//! Each host's latest word on its NVLink domain: its agent's, or else a source's.

use foldhash::{HashMap, HashSet};
use topofleet_common::{DomainAnswer, DomainId, SmolStr};

use super::gpus::{self, Gpus, scoped};
use crate::{
    collections::{commonest, grouped, heaviest},
    infer::{reuse::Reusable, survey::Survey},
    model::{Evidence, NodeRecord, TrayKey, settings::DomainScope},
};

#[derive(Debug, Clone)]
pub struct Answer {
    pub answer: DomainAnswer,
    /// One of [`Survey::sources`]. `None` for the host's agent.
    pub source: Option<usize>,
}

impl Answer {
    pub fn domain(&self) -> Option<&DomainId> {
        match &self.answer {
            DomainAnswer::Member(domain) => Some(domain),
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Answers {
    pub of_host: Vec<Option<Answer>>,
    pub(super) of_agent: Vec<Option<Gpus>>,
    pub(super) scope: DomainScope,
    /// The racks that the site names, which win over chassis serials.
    pub(super) sub_domains: HashMap<usize, SmolStr>,
    /// Hosts of which a source says something else than their agents do.
    pub contradicted: Vec<(usize, Answer)>,
}

impl Answers {
    /// Only the agents' own. It is whole once it has been given its hosts by [`Self::seat`].
    pub fn of_agents(evidence: &Evidence, scope: DomainScope, earlier: Reusable<Self>) -> Self {
        let earlier = Reusable(earlier.0.filter(|(answers, _)| answers.scope == scope));
        let of_agent = gpus::read(evidence, scope, earlier.part(|answers| &answers.of_agent));
        Self { of_agent, scope, ..Self::default() }
    }

    pub fn seat(&mut self, survey: &Survey, records: &[NodeRecord]) {
        let own = |(host, record): (usize, &NodeRecord)| {
            let mut answer = self.gpus(survey, host)?.answer.clone();
            // A silent agent's last answer serves only a node that has no block yet, and that
            // has not been started again since.
            let is_outdated = || record.block.is_some() || survey.instances.is_listed(host);
            if survey.live_agent(host).is_none() && is_outdated() {
                answer = DomainAnswer::Unknown(SmolStr::new_static("its agent is silent"));
            }
            Some(Answer { answer, source: None })
        };
        self.of_host = records.iter().enumerate().map(own).collect();
        for tray in survey.sources.iter().rev().flat_map(|(_, source)| &source.data.trays) {
            let named = tray
                .sub_domain
                .as_ref()
                .and_then(|rack| Some((survey.host(tray.node.as_ref()?)?, rack.clone())));
            self.sub_domains.extend(named);
        }
        let hearsay = source_answers(survey, self).into_iter();
        let hearsay = hearsay.map(|(host, Answer { answer, source })| {
            (host, Answer { answer: scoped(answer, self.scope), source })
        });
        let hearsay = hearsay.collect();
        self.add_hearsay(hearsay, records);
        self.add_clouds(survey, records);
    }

    pub fn gpus(&self, survey: &Survey, host: usize) -> Option<&Gpus> {
        self.of_agent[survey.hosts[host].agent?].as_ref()
    }

    pub fn location(&self, survey: &Survey, host: usize) -> Option<&TrayKey> {
        self.gpus(survey, host)?.location.as_ref()
    }

    fn add_hearsay(&mut self, hearsay: Vec<(usize, Answer)>, records: &[NodeRecord]) {
        let known = |host: usize| {
            let own = self.of_host[host].as_ref()?;
            own.domain().or(records[host].domain.as_ref())
        };
        let pairs = hearsay.iter().filter_map(|(host, said)| Some((said.domain()?, known(*host)?)));
        let spelt = hearsay.iter().filter_map(|(_, said)| Some(&said.domain()?.cluster)).collect();
        let translation = translation(pairs, &spelt);

        // What an agent last said stands while it has no answer, also if that was no domain.
        let remembered = |it: &NodeRecord| it.domain.is_some() || it.lost_domain.is_some();
        for (host, said) in hearsay {
            let translated = said.domain().map(|theirs| translation.get(theirs).unwrap_or(theirs));
            let agrees = match (self.of_host[host].as_ref().map(|own| &own.answer), translated) {
                (Some(DomainAnswer::Member(ours)), Some(theirs)) => {
                    let whole_cluster = said.domain().is_some_and(|domain| domain.clique.is_none());
                    ours == theirs || (whole_cluster && ours.cluster == theirs.cluster)
                }
                (Some(DomainAnswer::Member(_)), None) => {
                    matches!(said.answer, DomainAnswer::Unknown(_))
                }
                (Some(DomainAnswer::NoDomain(_)), theirs) => theirs.is_none(),
                (Some(DomainAnswer::Unknown(_)), _) if remembered(&records[host]) => true,
                _ => {
                    let answer =
                        translated.cloned().map_or(said.answer.clone(), DomainAnswer::Member);
                    self.of_host[host] = Some(Answer { answer, ..said });
                    continue;
                }
            };
            if !agrees {
                self.contradicted.push((host, said));
            }
        }
    }
}

/// A fabric manager may spell domains otherwise than NVML, or know no partitions. Its names are
/// translated by the trays that have both: `pairs` holds its name and NVML's for each, and `spelt`
/// every cluster that it names.
fn translation<'a>(
    pairs: impl Iterator<Item = (&'a DomainId, &'a DomainId)>,
    spelt: &HashSet<&SmolStr>,
) -> HashMap<DomainId, DomainId> {
    // Where it spells a cluster as NVML does, a difference is a disagreement.
    let foreign = |(theirs, ours): &(&DomainId, &DomainId)| {
        !spelt.contains(&ours.cluster)
            || (theirs.clique.is_none() && theirs.cluster == ours.cluster)
    };
    let votes = grouped(pairs.filter(foreign)).into_iter().filter_map(|(theirs, ours)| {
        let (ours, trays) = commonest(ours.iter().copied())
            .filter(|&(_, trays)| trays * 2 > ours.len() || theirs.clique.is_none())?;
        Some((ours, (theirs, trays)))
    });
    // Two of its domains must never become one.
    let best =
        |(ours, rivals): (&DomainId, _)| Some((DomainId::clone(heaviest(rivals)?.0), ours.clone()));
    grouped(votes).into_iter().filter_map(best).collect()
}

/// The newest definite answer that any source has for each host, in host order.
fn source_answers(survey: &Survey, own: &Answers) -> Vec<(usize, Answer)> {
    if survey.sources.iter().all(|(_, source)| source.data.trays.is_empty()) {
        return Vec::new();
    }
    let hosts = 0..survey.hosts.len();
    let located = hosts.filter_map(|host| Some((own.location(survey, host)?, host)));
    let mut at_location = HashMap::<_, Vec<_>>::default();
    located.for_each(|(key, host)| at_location.entry(key).or_default().push(host));

    let mut said = Vec::new();
    for (index, (_, source)) in survey.sources.iter().enumerate() {
        for tray in &source.data.trays {
            let by_name = || tray.node.iter().filter_map(|node| survey.host(node)).collect();
            let by_location = tray.location.as_ref().and_then(|key| at_location.get(key)).cloned();
            let rank =
                (matches!(tray.answer, DomainAnswer::Unknown(_)), index, by_location.is_none());
            for host in by_location.unwrap_or_else(by_name) {
                said.push((
                    host,
                    rank,
                    Answer { answer: tray.answer.clone(), source: Some(index) },
                ));
            }
        }
    }
    said.sort_by(|a, b| (a.0, a.1, a.2.domain()).cmp(&(b.0, b.1, b.2.domain())));
    said.dedup_by_key(|entry| entry.0);
    said.into_iter().map(|(host, _, answer)| (host, answer)).collect()
}
