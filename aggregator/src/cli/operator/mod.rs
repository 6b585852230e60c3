//! The commands that ask a running aggregator, or tell it something.

mod cables;
mod change;
mod client;
mod diff;
mod findings;
mod history;
mod job;
mod links;
mod nodes;
mod offenders;
mod quarantine;
mod screen;
mod signoff;
pub(super) mod standby;
mod status;
mod switch;
pub(super) mod work_order;

use std::process::ExitCode;

use anyhow::Result;
pub use client::Common;
pub use findings::Form as FindingsForm;
pub(super) use screen::print_bytes;
pub use signoff::Form as SignoffForm;

use self::screen::Screen;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show the cluster's health on one screen
    ///
    /// Exits 0 if all is well, and 2 if the aggregator cannot be asked. Exits 1 on a warning or
    /// worse, while nothing is published, and while something awaits approval.
    #[command(after_help = "Examples:\n  topofleet status\n  topofleet status --json | jq .agents")]
    Status(Common),

    /// List nodes, or fold them into a hostlist
    #[command(after_help = "Examples:\n  topofleet nodes --health warning\n  \
        pdsh -w \"$(topofleet nodes --agent never-seen --hostlist)\" systemctl start topofleet-agent\n  \
        scontrol update state=drain reason=leaf nodename=\"$(topofleet nodes --switch LEAF-03 --hostlist)\"")]
    Nodes(nodes::List),

    /// Show one node's GPUs, cables and place, and the evidence for each
    #[command(after_help = "Example:\n  topofleet node gb003-07")]
    Node(nodes::One),

    /// Show a switch's cables, the nodes that depend on it, and what they would lose without it
    #[command(after_help = "Examples:\n  topofleet switch POD01-SPINE03\n  \
        topofleet switch SU002-LEAF1 --hostlist")]
    Switch(switch::One),

    /// Show how far a Slurm job was spread, and the faults on its nodes and paths while it ran
    #[command(after_help = "Example:\n  topofleet job 48213")]
    Job(job::One),

    /// List the cables and the nodes with the most faults
    #[command(after_help = "Example:\n  topofleet offenders --since 30days")]
    Offenders(offenders::List),

    /// List what is wrong, and what to do about it
    #[command(after_help = "Examples:\n  topofleet findings --severity warning\n  \
        topofleet findings --nodes 'gb003-[01-18]'\n  topofleet findings --csv > findings.csv")]
    Findings(findings::List),

    /// Show what changed, when and why
    #[command(
        after_help = "Examples:\n  topofleet history\n  topofleet history --nodes gb003-07 --since 22:00 --until 06:00"
    )]
    History(history::List),

    /// List the cables that have counted errors or gone down within a day, worst first
    #[command(
        after_help = "Examples:\n  topofleet links\n  topofleet links --nodes gb003-07 --json"
    )]
    Links(links::List),

    /// Compare two topologies by their grouping, whatever their names
    ///
    /// Each side is a revision's number, `published`, `pending` (what approve and resume would
    /// publish), or a file: an ibnetdiscover dump, a topology.conf or topology.yaml, or an export.
    /// With no side, it shows what is pending, or else the latest change.
    #[command(after_help = "Examples:\n  topofleet diff\n  topofleet diff 12 15\n  \
        topofleet diff /etc/slurm/topology.conf\n  topofleet diff monday.txt tuesday.txt")]
    Diff(diff::Compare),

    /// Show how many nodes each --segment size can use, from the healthy trays of each domain
    #[command(after_help = "Example:\n  topofleet capacity")]
    Capacity(Common),

    /// List the nodes that are kept from jobs, or would be, and when that changes
    #[command(after_help = "Example:\n  topofleet quarantine")]
    Quarantine(Common),

    /// Save the evidence, so that `render --evidence` makes the latest output again anywhere
    #[command(after_help = "Example:\n  topofleet export > evidence.json\n  \
        topofleet render --evidence evidence.json --format block")]
    Export(change::Export),

    /// Ask every source and agent to look again now
    #[command(after_help = "Example:\n  topofleet rescan")]
    Rescan(Common),

    /// Publish a change that awaits approval
    #[command(after_help = "Example:\n  topofleet diff\n  topofleet approve")]
    Approve(Common),

    /// Drop what is remembered of nodes that are gone for good
    #[command(after_help = "Example:\n  topofleet forget 'gb009-[01-18]'")]
    Forget(change::Forget),

    /// Order the blocks afresh, closing the gaps that removed racks left
    #[command(after_help = "Example:\n  topofleet freeze && topofleet repack && topofleet diff")]
    Repack(Common),

    /// Give schedulers no changes until `resume`; findings stay current
    #[command(after_help = "Example:\n  topofleet freeze --reason 'recabling pod 2'")]
    Freeze(change::Freeze),

    /// End a freeze, and publish what changed meanwhile
    #[command(after_help = "Example:\n  topofleet diff\n  topofleet resume")]
    Resume(Common),

    /// Publish an earlier topology again, and freeze
    #[command(after_help = "Examples:\n  topofleet rollback\n  topofleet rollback 12")]
    Rollback(change::Rollback),

    /// Keep a known finding out of status, findings and alerts for a while
    #[command(after_help = "Examples:\n  \
        topofleet silence 3fa94c01d2 --for 3days --reason 'cable ordered, ticket 4711'\n  \
        topofleet silence --nodes 'gb003-[01-18]' --for 8h --reason 'rack maintenance'")]
    Silence(change::Silence),

    /// List the silences
    #[command(after_help = "Example:\n  topofleet silences")]
    Silences(Common),

    /// End a silence early
    #[command(after_help = "Example:\n  topofleet unsilence 3")]
    Unsilence(change::Unsilence),

    /// Make a standby the leader, as before an upgrade
    #[command(after_help = "Examples:\n  topofleet handover\n  topofleet handover --to head2")]
    Handover(standby::Handover),

    /// Choose between this head's state and etcd's, when `status` asks for that
    #[command(after_help = "Example:\n  topofleet keep-state etcd")]
    KeepState(standby::KeepState),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Status(common) => return status::run(&common),
            Self::Diff(compare) => return compare.run(),
            Self::Nodes(list) => list.run(),
            Self::Node(one) => one.run(),
            Self::Switch(one) => one.run(),
            Self::Job(one) => one.run(),
            Self::Offenders(list) => list.run(),
            Self::Findings(list) => list.run(),
            Self::History(list) => list.run(),
            Self::Links(list) => list.run(),
            Self::Capacity(common) => nodes::capacity(&common),
            Self::Quarantine(common) => quarantine::run(&common),
            Self::Export(export) => export.run(),
            Self::Rescan(common) => change::rescan(&common),
            Self::Approve(common) => change::approve(&common),
            Self::Forget(forget) => forget.run(),
            Self::Repack(common) => change::repack(&common),
            Self::Freeze(freeze) => freeze.run(),
            Self::Resume(common) => change::resume(&common),
            Self::Rollback(rollback) => rollback.run(),
            Self::Silence(silence) => silence.run(),
            Self::Silences(common) => findings::silences(&common),
            Self::Unsilence(unsilence) => unsilence.run(),
            Self::Handover(handover) => handover.run(),
            Self::KeepState(keep) => keep.run(),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Common {
    /// Prints a result as JSON if that was asked for, and otherwise as `describe` words it.
    fn print<T: serde::Serialize>(
        &self,
        result: &T,
        describe: impl FnOnce(&mut Screen, &T),
    ) -> Result<()> {
        let mut screen = Screen::new();
        if self.json {
            screen.json(result)?;
        } else {
            describe(&mut screen, result);
        }
        screen.print()
    }
}
