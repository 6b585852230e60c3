//! Finds the planned cables that are in place, and the live ones that no plan lists.

use foldhash::HashSet;
use topofleet_common::{Guid, parallel};

use super::{
    adapters::is_named_otherwise,
    devices::{Device, Host},
    fabric::Plug,
    labels::Meaning,
    rows::{Row, Rows},
    targets::{Target, Targets},
};
use crate::model::End;

/// For each live cable, the row that has it so.
pub struct InPlace<'a> {
    rows: &'a Rows<'a>,
    by_cable: Vec<Option<u32>>,
}

impl<'a> InPlace<'a> {
    /// Also returns the rows that are not in place.
    pub fn find(targets: &Targets<'a>) -> (Self, Vec<&'a Row<'a>>) {
        let rows = targets.rows;
        let mut cables = vec![None; rows.rows.len()];
        parallel::each(&mut cables, |at, cable| *cable = cable_of(targets, &rows.rows[at]));
        let (mut by_cable, mut rest) = (vec![None; targets.fabric.cable_count()], Vec::new());
        for ((at, row), cable) in (0..).zip(&rows.rows).zip(cables) {
            match cable {
                Some(cable) if by_cable[cable].is_some() && rows.plan(row).is_snapshot => {}
                Some(cable) => by_cable[cable] = Some(at),
                None => rest.push(row),
            }
        }
        (Self { rows, by_cable }, rest)
    }

    /// Whether someone means the cable to be as it is, which a snapshot does not show.
    pub fn is_intended(&self, cable: usize) -> bool {
        self.row(cable).is_some_and(|row| !self.rows.plan(row).is_snapshot)
    }

    pub fn row(&self, cable: usize) -> Option<&Row<'_>> {
        self.by_cable[cable].map(|at| &self.rows.rows[at as usize])
    }

    /// Live cables of a kind that the plans have, on switches that they name, in no planned port.
    pub fn unplanned(&self, targets: &Targets, planned: &HashSet<End>) -> Vec<[End; 2]> {
        let Targets { fabric, devices, .. } = targets;
        let mut named = vec![false; fabric.survey.switches.len()];
        for device in devices {
            if let Device::Switch { at, .. } = device {
                named[*at] = true;
            }
        }
        let is_trunk = |row: &Row| row.ends.iter().all(|it| devices[it.device()].is_switch());
        let [has_hosts, has_trunks] =
            [false, true].map(|trunk| self.rows.rows.iter().any(|it| is_trunk(it) == trunk));
        let others = (0..fabric.cable_count()).filter(|&cable| self.row(cable).is_none());
        let covered = others.map(|cable| fabric.plugs(cable)).filter(|plugs| match *plugs {
            // A loop has a finding of its own.
            [Plug::Socket((a, _)), Plug::Socket((b, _))] => {
                has_trunks && a != b && named[a] && named[b]
            }
            [_, Plug::Socket((switch, _))] => has_hosts && named[switch],
            _ => false,
        });
        let cables = covered.map(|plugs| plugs.map(|plug| fabric.end(plug)));
        cables.filter(|ends| !ends.iter().any(|end| planned.contains(end))).collect()
    }
}

/// The live cable that is where a row has it.
fn cable_of(targets: &Targets, row: &Row) -> Option<usize> {
    let ends = targets.of(row);
    let is_socket = |it: &Target| matches!(it, Target::Switch(Meaning::Socket(_)));
    let is_adapter = |it: &Target| matches!(it, Target::Adapter { .. });
    let near = ends.iter().position(is_socket).or(ends.iter().position(is_adapter))?;
    let (cable, far) = targets.fabric.far(targets.plug(&ends[near])?)?;
    let agrees = match (&ends[1 - near], far) {
        (Target::Switch(Meaning::Socket(planned)), Plug::Socket(found)) => *planned == found,
        (Target::Switch(Meaning::Blade(blade)), Plug::Socket(_)) => {
            let (End { device, port }, own) =
                (targets.fabric.end(far), targets.name(row, 1 - near));
            let on_chip = format!("{own}-{blade}").to_ascii_lowercase();
            (device == own && port.starts_with(&**blade))
                || device.to_ascii_lowercase().starts_with(&on_chip)
        }
        (Target::Adapter { host, wanted, guid }, Plug::Adapter(link)) => {
            fits(targets, host, wanted, *guid, link)
        }
        _ => false,
    };
    agrees.then_some(cable)
}

/// An adapter that is the planned one by its GUID or by its name, or that nothing tells from it.
fn fits(targets: &Targets, host: &Host, wanted: &str, guid: Option<Guid>, link: usize) -> bool {
    let (fabric, owner) = (targets.fabric, targets.fabric.owner(link));
    let own = owner.is_some() && owner == host.machine;
    if guid == Some(fabric.survey.links[link].guid) || (own && fabric.is_called(link, wanted)) {
        return true;
    }
    let by_name = host.machine.and_then(|machine| fabric.link_called(machine, wanted));
    let elsewhere = by_name.or_else(|| fabric.link_with(guid?)).is_some();
    let has_agent = targets.own_ports(host).is_some();
    !elsewhere
        && (host.name.is_none()
            || (owner.is_none() && !has_agent)
            || (own && is_named_otherwise(fabric, link, wanted)))
}
