//! What the PCIe links above the GPUs and adapters have trained to.

use std::{collections::BTreeMap, path::Path, thread, time::Duration};

use topofleet_common::{
    SmolStr,
    report::{Function, PciLink, PciRate, slot},
};

use super::{Device, Role};
use crate::sysfs::text;

/// GT/s of generations 1 to 7.
const SPEEDS: [f32; 7] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0];
/// A function that has fallen off the bus reads as having more lanes than this.
const MOST_LANES: u8 = 32;
/// Red Hat, VMware, Amazon, Google and Microsoft, whose virtual ports make their figures up.
const HYPERVISORS: [u16; 5] = [0x1b36, 0x15ad, 0x1d0f, 0x1ae0, 0x1414];
/// QEMU's emulated root port and downstream port, which carry real makers' IDs.
const EMULATED: [(u16, u16); 2] = [(0x8086, 0x3420), (0x104c, 0x8233)];
/// Long enough for a GPU that is changing its speed to arrive.
const RETRAINING: Duration = Duration::from_millis(500);

/// Reads links, and remembers the speeds of GPUs, which come and go with the load.
#[derive(Default)]
pub(super) struct Links(BTreeMap<SmolStr, GpuSpeed>);

#[derive(Clone, Copy)]
struct GpuSpeed {
    shown: u8,
    latest: u8,
}

impl Links {
    /// Each link between one of `functions` and its root port, once.
    pub fn read<'a>(
        &mut self,
        bus: &Path,
        known: &BTreeMap<SmolStr, Device>,
        functions: impl Iterator<Item = &'a Function>,
    ) -> Vec<PciLink> {
        let mut ends = BTreeMap::new();
        for function in functions {
            let first = SmolStr::from(format!("{}.0", slot(&function.address)));
            let path: Vec<_> = function.bridges.iter().chain([&first]).collect();
            // From the root port down, every second step is inside a switch. An odd path has a
            // bridge of another kind in it, and the pairs cannot be told.
            if let (pairs, []) = path.as_chunks() {
                ends.extend(pairs.iter().map(|&[port, device]| (port.clone(), device.clone())));
            }
        }
        let seen = self.0.len();
        let links = self.read_ends(bus, known, &ends);
        // `health` may read only once, and must find a GPU that is stuck at a low speed.
        if self.0.len() > seen && self.0.values().any(|it| (2..it.shown).contains(&it.latest)) {
            thread::sleep(RETRAINING);
            return self.read_ends(bus, known, &ends);
        }
        links
    }

    fn read_ends(
        &mut self,
        bus: &Path,
        known: &BTreeMap<SmolStr, Device>,
        ends: &BTreeMap<SmolStr, SmolStr>,
    ) -> Vec<PciLink> {
        let link = |(port, device): (&SmolStr, &SmolStr)| {
            let Function { vendor_id, device_id, .. } = known.get(port)?.function;
            if HYPERVISORS.contains(&vendor_id) || EMULATED.contains(&(vendor_id, device_id)) {
                return None;
            }
            let mut link = read(bus, port.clone(), device.clone())?;
            match known.get(&link.device)?.role {
                Role::Gpu => link.trained.generation = self.working_speed(&link),
                // A display GPU has many power states, each with its own speed.
                Role::Display => link.trained.generation = link.possible.generation,
                _ => {}
            }
            Some(link)
        };
        ends.iter().filter_map(link).collect()
    }

    /// An idle GPU is at generation 1, and passes through others on its way there. So a speed
    /// counts when it is full or has been read twice in a row.
    fn working_speed(&mut self, link: &PciLink) -> u8 {
        let (now, full) = (link.trained.generation, link.possible.generation);
        let speed =
            self.0.entry(link.device.clone()).or_insert(GpuSpeed { shown: full, latest: 0 });
        if now == full || (now > 1 && now == speed.latest) {
            speed.shown = now;
        }
        speed.latest = now;
        speed.shown
    }
}

fn read(bus: &Path, port: SmolStr, device: SmolStr) -> Option<PciLink> {
    let (above, below) = (bus.join(&*port), bus.join(&*device));
    // Reading would wake it.
    if text(&below.join("power/runtime_status")).is_ok_and(|status| status == "suspended") {
        return None;
    }
    let (upper, lower, trained) =
        (rate(&above, "max")?, rate(&below, "max")?, rate(&below, "current")?);
    let possible = PciRate {
        generation: upper.generation.min(lower.generation),
        lanes: upper.lanes.min(lower.lanes),
    };
    // No real link does better than its ends can.
    let real = trained.generation <= possible.generation && trained.lanes <= possible.lanes;
    real.then_some(PciLink { port, device, trained, possible })
}

/// Reads `32.0 GT/s PCIe` and `16`. `None` for `Unknown` and for no lanes.
fn rate(function: &Path, which: &str) -> Option<PciRate> {
    let read = |what| text(&function.join(format!("{which}_link_{what}"))).ok();
    let speed: f32 = read("speed")?.split(' ').next()?.parse().ok()?;
    let (generation, _) = (1..).zip(SPEEDS).find(|(_, known)| *known == speed)?;
    let lanes = read("width")?.parse().ok().filter(|lanes| (1..=MOST_LANES).contains(lanes))?;
    Some(PciRate { generation, lanes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_reading_between_idle_and_full_does_not_count_alone() {
        let at = |generation| PciLink {
            trained: PciRate { generation, lanes: 16 },
            possible: PciRate { generation: 5, lanes: 16 },
            ..PciLink::default()
        };
        let mut links = Links::default();
        assert_eq!([2, 1, 2, 2].map(|speed| links.working_speed(&at(speed))), [5, 5, 5, 2]);
    }
}
