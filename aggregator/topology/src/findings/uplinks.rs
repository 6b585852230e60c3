//! Cables between switches that are missing, uneven or in the wrong pod.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::{
    Inspection, MISCABLED, MISSING_SWITCH, MISSING_UPLINK, UNEVEN_UPLINKS,
    wording::{count, list},
};
use crate::{
    Finding, Severity,
    collections::{Lists, count_of, grouped, tally, usual},
    ledger::{GroupId, GroupKind},
    tree::{majority::classes, uplink_counts},
};

const REMEDY: &str = "Find the down ports with `iblinkinfo`; reseat both ends of each cable, then replace it or its transceiver.";

/// A switch, and its cables to each switch of the group above.
struct Lower {
    switch: usize,
    group: GroupId,
    uplinks: Vec<(usize, usize)>,
    total: usize,
}

/// How a switch differs from those that share most of its upper switches.
struct Deviation<'a> {
    lower: &'a Lower,
    usual_total: usize,
    short: Vec<(usize, usize)>,
    surplus: Vec<usize>,
}

impl Inspection<'_> {
    pub(super) fn uplinks(&mut self) {
        let groups = self.working.layout.groups.iter();
        let hung =
            groups.filter(|(_, group)| group.kind == GroupKind::Cabled && !group.parent_assumed);
        let families = grouped(hung.filter_map(|(id, group)| Some((group.parent?, *id))));
        let mut reported = HashSet::default();
        let mut strays = Vec::new();
        // Where many switches reach into a second pod, as on a director's line cards, that is the design.
        let hung = families.iter().flat_map(|(&up, children)| {
            children.iter().flat_map(|&id| self.present(id)).map(move |switch| (up, switch))
        });
        let mut straddlers: HashSet<_> = hung
            .clone()
            .filter(|&(up, switch)| !self.foreign_uplinks(up, switch).is_empty())
            .map(|entry| entry.1)
            .collect();
        let leaves = hung.filter(|&(up, _)| self.group(up).tier == 1).count();
        if straddlers.len() < 3 || straddlers.len() * 5 < leaves {
            straddlers.clear();
        }
        for (&parent, children) in &families {
            if self.short_groups.contains(&parent)
                || !self.present(parent).any(|s| self.survey.switches[s].surveyed)
            {
                continue;
            }
            let mut lowers = self.lowers(parent, children);
            lowers.retain(|lower| !straddlers.contains(&lower.switch));
            let (mut deviations, short_planes) = self.deviations(&lowers);
            if self
                .group(parent)
                .switches
                .iter()
                .any(|switch| self.missing_switches.contains(&switch.guid))
            {
                deviations.retain(|deviation| !deviation.short.is_empty());
            } else {
                short_planes
                    .into_iter()
                    .for_each(|plane| self.report_short_plane(parent, &plane, &mut reported));
            }
            reported.extend(deviations.iter().map(|deviation| deviation.lower.switch));
            self.report_deviations(parent, &lowers, deviations, &mut strays);
        }
        self.report_strays(strays);
        self.remembered_uplinks(&families, &reported);
    }

    /// The far end of each of a switch's cables into another group of its parent's tier.
    fn foreign_uplinks(&self, parent: GroupId, switch: usize) -> Vec<usize> {
        let other_pod = |far: &usize| {
            self.homes[*far].is_some_and(|home| {
                home != parent && self.group(home).tier == self.group(parent).tier
            })
        };
        let mut foreign: Vec<_> =
            self.survey.neighbours[switch].iter().copied().filter(other_pod).collect();
        foreign.sort_unstable();
        foreign
    }

    fn lowers(&self, parent: GroupId, children: &[GroupId]) -> Vec<Lower> {
        let lower = |group, switch: usize| {
            let far = self.survey.neighbours[switch].iter().copied();
            let uplinks = tally(far.filter(|&far| self.homes[far] == Some(parent)));
            Lower { switch, group, total: uplinks.iter().map(|uplink| uplink.1).sum(), uplinks }
        };
        let switches =
            children.iter().flat_map(|&child| self.present(child).map(move |s| (child, s)));
        // Whatever hangs from another leaf, or was never looked at, has no uplinks to judge.
        let judged = |lower: &Lower| {
            self.survey.switches[lower.switch].surveyed
                && (lower.total > 0 || self.survey.neighbours[lower.switch].is_empty())
        };
        switches.map(|(child, switch)| lower(child, switch)).filter(judged).collect()
    }

    /// Also gives the switches of each plane that has one upper switch fewer than the other planes.
    fn deviations<'l>(&self, lowers: &'l [Lower]) -> (Vec<Deviation<'l>>, Vec<Vec<usize>>) {
        let uppers: Vec<_> =
            tally(lowers.iter().flat_map(|lower| &lower.uplinks).map(|uplink| uplink.0));
        let position = |upper: usize| uppers.partition_point(|entry| entry.0 < upper);
        let pairs = lowers
            .iter()
            .enumerate()
            .flat_map(|(at, lower)| lower.uplinks.iter().map(move |up| (at, up.0)));
        let sets = Lists::new(lowers.len(), pairs.map(|(at, upper)| (at, position(upper))));
        let class = classes(&sets, lowers.len(), uppers.len());
        let usual_of = |peers: &[&Lower]| {
            usual(peers.iter().map(|peer| peer.total)).filter(|_| peers.len() > 1)
        };
        let in_group: BTreeMap<_, _> = grouped(lowers.iter().map(|lower| (lower.group, lower)))
            .into_iter()
            .map(|(id, all)| (id, usual_of(&all)))
            .collect();
        let overall = usual(lowers.iter().map(|lower| lower.total)).unwrap_or(0);

        let mut deviations = Vec::new();
        let mut planes = Vec::new();
        for twins in grouped(class.into_iter().zip(lowers)).into_values() {
            let cables = grouped(twins.iter().flat_map(|twin| twin.uplinks.iter().copied()));
            let pattern: Vec<_> = (cables.into_iter())
                .filter(|(_, cables)| cables.len() * 2 >= twins.len())
                .filter_map(|(upper, cables)| Some((upper, usual(cables)?)))
                .collect();
            let regular =
                twins.iter().filter(|twin| twin.uplinks == pattern).count() * 4 >= twins.len() * 3;
            let of_twins = usual_of(&twins).filter(|&total| total > 0);
            if of_twins.is_some() {
                let below_own = twins.iter().all(|twin| of_twins < in_group[&twin.group]);
                planes.push((
                    pattern.len(),
                    below_own,
                    twins.iter().map(|twin| twin.switch).collect(),
                ));
            }
            for &lower in &twins {
                // A whole rack or pod with fewer uplinks was built that way.
                let usual_total =
                    of_twins.into_iter().chain(in_group[&lower.group]).min().unwrap_or(overall);
                let lack = |&(upper, cables): &(usize, usize)| {
                    (upper, cables.saturating_sub(count_of(&lower.uplinks, &upper)))
                };
                let short: Vec<_> = pattern.iter().map(lack).filter(|entry| entry.1 > 0).collect();
                let surplus = lower
                    .uplinks
                    .iter()
                    .filter(|(upper, cables)| *cables > count_of(&pattern, upper));
                let surplus: Vec<_> = surplus.map(|entry| entry.0).collect();
                let lopsided = regular
                    && twins.len() > 2
                    && Some(lower.total) == of_twins
                    && !short.is_empty();
                if lower.total < usual_total || (lopsided && !surplus.is_empty()) {
                    deviations.push(Deviation { lower, usual_total, short, surplus });
                }
            }
        }
        let width = usual(planes.iter().map(|plane| plane.0));
        planes.retain(|plane| plane.1 && Some(plane.0 + 1) == width);
        (deviations, planes.into_iter().map(|plane| plane.2).collect())
    }

    fn report_short_plane(
        &mut self,
        parent: GroupId,
        plane: &[usize],
        reported: &mut HashSet<usize>,
    ) {
        let below = self.labels(plane.iter().copied());
        let message = format!(
            "group {} lacks a switch: {} reach one fewer than the other rails do",
            self.group_name(parent),
            list(below.clone())
        );
        self.found.push(
            Finding::new(MISSING_SWITCH, Severity::Warning, message, super::switches::REMEDY)
                .with_switches(below),
        );
        reported.extend(plane);
    }

    fn report_deviations(
        &mut self,
        parent: GroupId,
        lowers: &[Lower],
        mut deviations: Vec<Deviation>,
        strays: &mut Vec<[usize; 3]>,
    ) {
        // An uplink into another pod.
        deviations.retain(|deviation| {
            let switch = deviation.lower.switch;
            let foreign = self.foreign_uplinks(parent, switch);
            let lacking = deviation.usual_total.saturating_sub(deviation.lower.total);
            let wanted = deviation
                .short
                .iter()
                .flat_map(|&(upper, cables)| std::iter::repeat_n(upper, cables));
            let before = strays.len();
            strays.extend(
                foreign
                    .into_iter()
                    .zip(wanted)
                    .take(lacking)
                    .map(|(is, wanted)| [switch, is, wanted]),
            );
            lacking == 0 || strays.len() - before < lacking
        });

        let (fewer, lopsided): (Vec<_>, Vec<_>) =
            deviations.into_iter().partition(|d| d.lower.total < d.usual_total);
        let uppers = |d: &Deviation| {
            tally(d.short.iter().map(|entry| entry.0).chain(d.surplus.iter().copied()))
        };
        for batch in grouped(lopsided.into_iter().map(|deviation| (uppers(&deviation), deviation)))
            .into_values()
        {
            self.report_lopsided(&batch);
        }

        // Many switches short of the same one above: that one is the cause.
        let sole = |deviation: &Deviation| match deviation.short[..] {
            [(upper, _)] => Some(upper),
            _ => None,
        };
        for (upper, batch) in grouped(fewer.iter().map(|deviation| (sole(deviation), deviation))) {
            let reached =
                |upper| lowers.iter().filter(|lower| count_of(&lower.uplinks, &upper) > 0).count();
            match upper.filter(|&upper| batch.len() > 2 && batch.len() * 4 > reached(upper)) {
                Some(upper) => {
                    let (label, below) = (
                        self.survey.switch_label(upper),
                        self.labels(batch.iter().map(|d| d.lower.switch)),
                    );
                    let message = format!(
                        "{label} lacks cables to {}, which the other switches have",
                        list(below.clone())
                    );
                    let finding = Finding::new(MISSING_UPLINK, Severity::Warning, message, REMEDY);
                    self.found.push(finding.with_switches(below.into_iter().chain([label])));
                }
                None => {
                    batch.into_iter().for_each(|deviation| self.report_fewer(deviation, lowers))
                }
            }
        }
    }

    fn report_fewer(&mut self, deviation: &Deviation, lowers: &[Lower]) {
        let &Deviation { lower, usual_total, .. } = deviation;
        let survey = self.survey;
        let load = |lower: &Lower| {
            survey.links_on(lower.switch).count() + survey.neighbours[lower.switch].len()
                - lower.total
        };
        let usual_load = usual(lowers.iter().map(load)).unwrap_or(0);
        let even = lower.uplinks.len() > 1
            && lower.uplinks.iter().all(|uplink| uplink.1 == lower.uplinks[0].1);
        let thinned = even
            && deviation.short.len() == lower.uplinks.len()
            && deviation.short.iter().all(|s| count_of(&lower.uplinks, &s.0) > 0);
        let model = |lower: &Lower| Some(self.model(*self.members.get(&lower.group)?.first()?));
        let other_machines = model(lower).is_some()
            && lowers.iter().all(|peer| peer.group == lower.group || model(peer) != model(lower));
        let lightly_loaded =
            load(lower) < usual_load && load(lower) * usual_total <= 2 * usual_load * lower.total;
        let alone = self.group(lower.group).switches.len() == 1;
        let small = lower.total > 0
            && lower.total * 2 <= usual_total
            && (lightly_loaded || (other_machines && alone));
        let remembered = self.group(lower.group).switches.iter().any(|record| {
            record.guid == survey.switches[lower.switch].guid && record.short_since.is_some()
        });

        let label = survey.switch_label(lower.switch);
        let mut message = format!(
            "{label} has {} where its peers have {usual_total}",
            count(lower.total, "uplink")
        );
        let finding = if (thinned || small) && !remembered {
            let remedy = "Nothing, if it was built that way. Jobs that span it get less bandwidth.";
            Finding::new(UNEVEN_UPLINKS, Severity::Info, message, remedy).with_switches([label])
        } else {
            let short = deviation
                .short
                .iter()
                .map(|&(upper, cables)| format!("{cables} to {}", survey.switch_label(upper)));
            if !deviation.short.is_empty() {
                message +=
                    &format!("; it lacks {}{}", list(short), self.likely_ports(lower, lowers));
            }
            let severity = if lower.total == 0 { Severity::Critical } else { Severity::Warning };
            let above = self.labels(deviation.short.iter().map(|entry| entry.0));
            Finding::new(MISSING_UPLINK, severity, message, REMEDY)
                .with_switches(above.into_iter().chain([label]))
        };
        self.found.push(finding);
    }

    /// The ports that are empty on this switch and hold uplinks on most of its peers.
    fn likely_ports(&self, lower: &Lower, lowers: &[Lower]) -> String {
        let survey = self.survey;
        let upward = |lower: &Lower| {
            let ends =
                survey.trunks_of(lower.switch).filter(|end| count_of(&lower.uplinks, &end.1) > 0);
            ends.map(|end| end.0).collect::<Vec<_>>()
        };
        // A sample is enough, and keeps a fabric with many faults linear.
        let peers = &lowers[..lowers.len().min(32)];
        let used: Vec<_> = survey
            .trunks_of(lower.switch)
            .map(|end| end.0)
            .chain(survey.links_on(lower.switch).map(|link| link.port))
            .collect();
        let empty = tally(peers.iter().flat_map(upward))
            .into_iter()
            .filter(|(port, n)| n * 2 > peers.len() && !used.contains(port));
        let empty: Vec<_> = empty.map(|(port, _)| survey.port_name(port)).collect();
        match empty.len() {
            0 => String::new(),
            1 => format!(", probably on its port {}", empty[0]),
            _ => format!(", probably on its ports {}", list(empty)),
        }
    }

    fn report_lopsided(&mut self, batch: &[Deviation]) {
        let each = batch.iter().map(|deviation| {
            let (many, few) =
                (deviation.surplus.iter().copied(), deviation.short.iter().map(|entry| entry.0));
            let label = self.survey.switch_label(deviation.lower.switch);
            format!(
                "{label} has more cables to {} and fewer to {}",
                list(self.labels(many)),
                list(self.labels(few))
            )
        });
        let message = format!("unlike the other switches, {}", list(each));
        let switches = batch.iter().flat_map(|d| {
            d.surplus.iter().copied().chain(d.short.iter().map(|s| s.0)).chain([d.lower.switch])
        });
        let remedy = "Move the surplus cables to the switches that lack them.";
        self.found.push(
            Finding::new(UNEVEN_UPLINKS, Severity::Warning, message, remedy)
                .with_switches(self.labels(switches)),
        );
    }

    /// Each stray is a switch, the one that its cable goes to, and the one that it should.
    fn report_strays(&mut self, strays: Vec<[usize; 3]>) {
        let survey = self.survey;
        for batch in
            grouped(strays.into_iter().map(|s| ((s[1].min(s[2]), s[1].max(s[2])), s))).into_values()
        {
            let each = batch.iter().map(|&[switch, is, wanted]| {
                let port =
                    survey.trunks_of(switch).filter(|end| end.1 == is).map(|end| end.0).min();
                let port = survey.port_name(port.unwrap_or_default());
                let [switch, is, wanted] =
                    [switch, is, wanted].map(|switch| survey.switch_label(switch));
                format!("{switch} port {port} goes to {is} instead of {wanted}")
            });
            let message = format!("{}, in its own pod", list(each));
            let finding = Finding::new(
                MISCABLED,
                Severity::Warning,
                message,
                "Move each cable to the switch named for it.",
            );
            self.found.push(finding.with_switches(self.labels(batch.into_iter().flatten())));
        }
    }

    /// Losses that no comparison shows: every switch lost alike, or the fabric has no top tier.
    fn remembered_uplinks(
        &mut self,
        families: &BTreeMap<GroupId, Vec<GroupId>>,
        reported: &HashSet<usize>,
    ) {
        let survey = self.survey;
        let live = uplink_counts(&self.working.layout, survey, &self.homes);
        for (&parent, children) in families {
            let family = || children.iter().chain([&parent]);
            let lateral = self.group(parent).switches.is_empty();
            let suspects = family()
                .filter(|&&id| lateral || id == parent)
                .flat_map(|&id| &self.group(id).switches);
            let surveyed = family()
                .flat_map(|&id| self.present(id))
                .any(|switch| survey.switches[switch].surveyed);
            if !surveyed
                || suspects.into_iter().any(|switch| self.missing_switches.contains(&switch.guid))
            {
                continue;
            }
            let records = children
                .iter()
                .flat_map(|&id| &self.group(id).switches)
                .filter(|r| r.short_since.is_some());
            let short =
                records.filter_map(|record| Some((survey.switch(record.guid)?, record.uplinks)));
            let short: Vec<_> = short.filter(|(switch, _)| !reported.contains(switch)).collect();
            if short.is_empty() {
                continue;
            }
            let each = short.iter().map(|&(switch, had)| {
                format!("{} has {} of its {had} uplinks", survey.switch_label(switch), live[switch])
            });
            let cut_off = short.iter().any(|&(switch, _)| live[switch] == 0);
            let severity = if cut_off { Severity::Critical } else { Severity::Warning };
            let finding = Finding::new(MISSING_UPLINK, severity, list(each), REMEDY);
            self.found
                .push(finding.with_switches(self.labels(short.into_iter().map(|entry| entry.0))));
        }
    }
}
