//! A node's report as frames, one for each section that has changed.

use std::sync::Arc;

use super::{Error, Frame, Message, encode};
use crate::report::{Cloud, Host, Lldp, Monitoring, Neighbours, NodeReport, Nvlink, Pci, Rdma};

/// The frames of the sections that differ from those `sent`, which is brought up to date. A section
/// that cannot be encoded is left out, with its error, so that the others still go.
pub fn encode_changes(report: &NodeReport, sent: &mut NodeReport) -> (Vec<u8>, Vec<Error>) {
    fn change<M: Message + Eq>(
        new: &Option<Arc<M>>,
        old: &mut Option<Arc<M>>,
    ) -> Option<Result<Vec<u8>, Error>> {
        let new = new.as_ref()?;
        (old.replace(new.clone()).as_ref() != Some(new)).then(|| encode(&**new))
    }

    // The pattern is whole, so a new section is not missed.
    let NodeReport { node: _, host, nvlink, rdma, neighbours, pci, lldp, cloud, monitoring } =
        report;
    let changes = [
        change(host, &mut sent.host),
        change(monitoring, &mut sent.monitoring),
        change(cloud, &mut sent.cloud),
        change(nvlink, &mut sent.nvlink),
        // These two go before the sections that they explain.
        change(pci, &mut sent.pci),
        change(lldp, &mut sent.lldp),
        change(rdma, &mut sent.rdma),
        change(neighbours, &mut sent.neighbours),
    ];
    let (mut bytes, mut errors) = (Vec::new(), Vec::new());
    for change in changes.into_iter().flatten() {
        match change {
            Ok(frame) => bytes.extend(frame),
            Err(error) => errors.push(error),
        }
    }
    (bytes, errors)
}

/// Puts a section in its place. False if this release knows no section by the frame's tag.
pub fn apply_section(frame: &Frame, report: &mut NodeReport) -> Result<bool, Error> {
    match frame.tag {
        Host::TAG => report.host = Some(Arc::new(frame.decode()?)),
        Nvlink::TAG => report.nvlink = Some(Arc::new(frame.decode()?)),
        Rdma::TAG => report.rdma = Some(Arc::new(frame.decode()?)),
        Neighbours::TAG => report.neighbours = Some(Arc::new(frame.decode()?)),
        Pci::TAG => report.pci = Some(Arc::new(frame.decode()?)),
        Lldp::TAG => report.lldp = Some(Arc::new(frame.decode()?)),
        Cloud::TAG => report.cloud = Some(Arc::new(frame.decode()?)),
        Monitoring::TAG => report.monitoring = Some(Arc::new(frame.decode()?)),
        _ => return Ok(false),
    }
    Ok(true)
}
