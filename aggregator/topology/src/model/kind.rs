//! The catalogue of findings. The test `docs` makes docs/findings.md from it.

use std::{cmp::Ordering, fmt};

use serde::{Deserialize, Serialize};

macro_rules! catalogue {
    ($($area:literal {
        $($kind:ident = $name:literal, $severity:literal, $meaning:literal, $remedy:literal;)*
    })*) => {
        /// Its name is public, and safe as a metric's label.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Kind {
            $($(#[serde(rename = $name)] $kind,)*)*
        }

        impl Kind {
            pub fn as_str(self) -> &'static str {
                match self {
                    $($(Self::$kind => $name,)*)*
                }
            }

            /// Each area of the reference, with its kinds: their severity, meaning and remedy.
            pub const CATALOGUE: &[(&str, &[(Self, [&str; 3])])] =
                &[$(($area, &[$((Self::$kind, [$severity, $meaning, $remedy]),)*]),)*];
        }
    };
}

catalogue! {
    "Cabling" {
        MissingLink = "missing-link", "warning; critical if the node has no cable left; info if it is a different kind of machine from its neighbours",
            "A node lacks a cable that it had before or that its leaf group has. Or a whole rack lacks a rail that similar racks have.",
            "Reseat both ends. If the link stays down, replace the cable.";
        MissingSwitch = "missing-switch", "warning; critical if the group has no switch left",
            "A switch is gone or has lost most of its hosts, a group has fewer switches than its peers, or an XDR switch has lost a chip.",
            "Check the switch's power and its uplinks.";
        Miscabled = "miscabled", "warning; info for a loop between spare ports",
            "A node's cable leads to another leaf group's switch, an uplink leads to another pod's switch, or a cable has both ends in one InfiniBand switch.",
            "Move or exchange the cables that it names.";
        RailSwapped = "rail-swapped", "warning",
            "A cable leads to the right leaf group, but to the leaf of another rail.",
            "Move or exchange the cables that it names.";
        SlowLink = "slow-link", "warning",
            "A link is narrower or slower than its peers: the links of similar machines, the node's other rails, or the uplinks beside it. An InfiniBand port at 1X always counts.",
            "Clean and reseat both ends. If it stays slow, replace the cable.";
        LinkErrors = "link-errors", "warning",
            "A cable or an NVLink is up but [corrupts data](link-health.md).",
            "Clean and reseat both ends. If the errors go on, replace the cable.";
        LinkFlapping = "link-flapping", "warning",
            "A cable or an NVLink [keeps going down](link-health.md), or most links of one switch or node do so together.",
            "Clean, reseat or replace the cable. If it names a switch or a node, read that one's log.";
        MissingUplink = "missing-uplink", "warning; critical if no uplink is left",
            "A switch has fewer uplinks than its peers or than it had before, or a rack or a pod has none.",
            "Reseat both ends. If the link stays down, replace the cable.";
        UnevenUplinks = "uneven-uplinks", "warning; info if it looks deliberate",
            "An uplink leads to the wrong switch of its own pod. Or a switch that serves fewer or different machines has fewer uplinks than its peers.",
            "Move the cables that it names.";
        UnansweredPort = "unanswered-port", "warning",
            "The device behind a switch port did not answer a sweep, so its cable was not checked.",
            "Check that host or switch, and sweep again.";
    }
    "Against a plan" {
        PlanMismatch = "plan-mismatch", "warning",
            "A planned cable leads to another port, or its port holds another cable. Cables, hosts or switches that have traded places make one finding.",
            "Move or exchange the cables that it names, or correct the plan.";
        PlanMissing = "plan-missing", "warning; critical if the same fault would be critical without a plan",
            "A planned cable, host or switch is not on the fabric. A rack that is off or half cabled makes one finding.",
            "Lay or reseat the cable, or power the device on.";
        PlanUnclear = "plan-unclear", "warning",
            "A port label in the plan fits no port, or fits two. `check` and `signoff` refuse such a plan.",
            "Correct the rows that it names.";
        PlanConflict = "plan-conflict", "warning",
            "The plans give one port two cables.",
            "Correct the rows that it names.";
        PlanUnchecked = "plan-unchecked", "info",
            "No source shows some of the planned cables, or a name in the plan had to be matched by its cables.",
            "Add a source that shows those cables, or correct the names.";
        PlanUnlisted = "plan-unlisted", "info",
            "The plan's switches have cables that the plan does not list.",
            "Do nothing if the plan covers only part of the hall.";
    }
    "Inside a node" {
        MissingGpu = "missing-gpu", "warning",
            "The driver finds fewer GPUs than the PCI bus has, or than the node's peers have.",
            "Drain the node and power-cycle it.";
        MissingAdapter = "missing-adapter", "warning",
            "An adapter has no RDMA device. Or it is gone, although the node had it before, its peers have it, or a source shows it.",
            "Power-cycle the node. If that does not help, reseat the adapter. The cable is not at fault.";
        PortInactive = "port-inactive", "warning",
            "A compute port has a link but stays in INIT or ARMED.",
            "Read the subnet manager's log.";
        MissingPlane = "missing-plane", "warning",
            "One plane of a port is down. The message says which.",
            "Clean and reseat both ends. If it stays down, replace the cable.";
        SlowPcie = "slow-pcie", "warning",
            "A PCIe link above a GPU or an adapter is [narrower or slower than both of its ends allow](agent.md#pcie-links).",
            "Power-cycle the node. If that does not help, reseat the card or its riser.";
    }
    "Identity and placement" {
        UnplacedNode = "unplaced-node", "warning; info for a cloud node that is off or has no place, and for a storage-only host when no node list is given",
            "No agent or source shows where the node is cabled.",
            "Start its agent, or list it in `topology.pin` or `topology.off-fabric`. Slurm takes `unplaced` for a real leaf, so give these nodes a higher `Weight` or their own partition.";
        NodeAbsent = "node-absent", "warning; info in a cloud",
            "A known node that has no agent has lost all its cables, or a cloud instance has stopped.",
            "Power it on. If it is gone for good, run `topofleet forget`.";
        UnnamedHca = "unnamed-hca", "info",
            "An adapter's description has no host name in it.",
            "Run the agent or rdma-ndd on that host, or give a [name map](files.md#name-maps).";
        GuidConflict = "guid-conflict", "critical",
            "One port GUID is on two cables, or two agents report it.",
            "Give each adapter its own GUID. If the adapter was moved, `forget` its old node and [release](security.md#names-and-guids) that name. If an agent lies, revoke it.";
        DuplicateName = "duplicate-name", "warning",
            "The adapters of several machines carry the same host name.",
            "Correct the name on the wrong machine.";
        AmbiguousName = "ambiguous-name", "warning",
            "One name fits several nodes, or several agents or cloud instances fit one node.",
            "Set `node-name` in the agent's configuration.";
        ComputeFabricUnsure = "compute-fabric-unsure", "warning",
            "Nothing shows which of several networks the GPUs use, so all of them shape the tree.",
            "[Select the compute fabric](topology.md#override-the-result).";
        AssumedRoot = "assumed-root", "info",
            "No source shows the uplinks of some leaves, so topofleet assumes that they meet under one root.",
            "Add a [source](sources.md) that shows the spines.";
        ApprovalNeeded = "approval-needed", "warning",
            "Too few nodes are located for a first publication, or [many nodes have moved at once](topology.md#changes-that-need-approval).",
            "Read `topofleet diff`. If it is right, run `topofleet approve`.";
        BlocksMisaligned = "blocks-misaligned", "info",
            "A pod has more blocks than fit its run of the block list.",
            "Run `topofleet repack`.";
        SeedUnused = "seed-unused", "warning",
            "`seed` was set after topofleet had chosen its own names.",
            "[Discard the ledger](adopt.md#if-the-aggregator-has-already-run), or remove `seed` and use `topology.rename` and `slurm.block-sizes`.";
        SettingIgnored = "setting-ignored", "warning",
            "A pin or a rename names no group, or clashes with another name.",
            "Correct it in `[topology]`.";
    }
    "NVLink" {
        NvlinkFault = "nvlink-fault", "warning; critical once the tray has left its block",
            "A GPU is lost or unhealthy, or NVML fails or hangs. Or, unlike its peers, a GPU has not registered or a tray is in no NVLink domain.",
            "Drain the node. Read `nvidia-smi -q` and the fabric manager's log.";
        UnknownName = "unknown-name", "warning; info if every node's domain is known",
            "A source gives an NVLink domain for a name that no node has. If all its names are unknown, the first publication waits and `render` refuses the source. Or the name map matches no GUID on the fabric.",
            "Correct the names or the GUIDs in the file.";
        DomainShort = "domain-short", "info",
            "An NVLink domain has fewer trays than the base size.",
            "Do nothing if it was built or partitioned that way.";
        DomainStraddlesPods = "domain-straddles-pods", "warning",
            "The trays of one NVLink domain are cabled to several pods.",
            "Cable them to one pod.";
    }
    "Agents and sources" {
        AgentSilent = "agent-silent", "warning",
            "An agent has been disconnected for two minutes.",
            "Run `topofleet-agent check` on the node. If the node is gone for good, run `topofleet forget`.";
        ProbeFailed = "probe-failed", "warning for RDMA ports; info for a missing driver or a pause",
            "An agent cannot read part of its node.",
            "Run `topofleet-agent check` on the node.";
        CountersUnread = "counters-unread", "info",
            "The [error counters of a fabric's switches](link-health.md#switch-ports) cannot be read.",
            "Make the sweeping nodes full members of the default partition, or set `sweep.counters = false`.";
        SourceFailed = "source-failed", "warning; info for a partial source",
            "A source cannot be read, so its last good data is in use.",
            "Fix the cause that it gives, and run `topofleet rescan`.";
        SourceStale = "source-stale", "warning",
            "A dump, saved reports or another source of cables is older than `topology.stale-after`.",
            "Refresh the source.";
        SourceDisagrees = "source-disagrees", "warning",
            "A source contradicts an agent about an NVLink domain, or has done so about a cable for ten minutes. The agent is believed.",
            "Refresh the source.";
        AgentRefused = "agent-refused", "warning",
            "An agent with a real token or certificate was turned away. Its name is taken, its machine is revoked, its token is expired, revoked or for other nodes, or `fleet.max-agents` is reached.",
            "[Release the name](security.md#names-and-guids), correct it, or hand out a new token. The finding clears a minute after the last attempt.";
        TrustFailed = "trust-failed", "warning; critical while no agent is admitted",
            "The trust database, or a changed file of the site's own certificates, cannot be used.",
            "[Restore or correct the file](security.md#if-the-trust-files-are-damaged) that it names.";
    }
    "The aggregator" {
        PublicationWithheld = "publication-withheld", "warning; info when a cloud has scaled to zero",
            "Nothing new is published, for [one of these reasons](operations.md#when-a-topology-is-held-back).",
            "Follow the remedy in the finding.";
        Frozen = "frozen", "info; warning once a change is waiting",
            "Publishing is frozen.",
            "Read `topofleet diff`, and run `topofleet resume`.";
        PublishFailed = "publish-failed", "critical",
            "A file in `publish` cannot be rendered or written.",
            "Fix the cause that it gives. The write is retried.";
        StoreFailed = "store-failed", "critical",
            "The database cannot be written, so nothing new is published.",
            "Free some space in the state folder, or repair its disk.";
        StandbyFailed = "standby-failed", "critical with no leader; warning otherwise",
            "No head leads, no [standby](standby.md) is ready to take over, or one cannot follow.",
            "Fix what the message names: etcd, the other head, or its state.";
        DatabaseDamaged = "database-damaged", "warning",
            "The database was [damaged](operations.md#a-damaged-database) and has been set aside.",
            "Check the disk, and then delete the damaged copy.";
        HookFailed = "hook-failed", "critical",
            "The `left-domain` [hook](hooks.md) failed.",
            "Drain the nodes yourself and fix the hook. `topofleet rescan` clears the finding.";
        NotifyFailed = "notify-failed", "warning",
            "The [hook or webhook for findings](hooks.md) failed three times in a row.",
            "Fix it. The next call that works clears the finding, and so does a reload.";
        ReloadFailed = "reload-failed", "warning",
            "The new configuration was refused, and the old one is still in use.",
            "Correct the configuration and reload.";
        RestartNeeded = "restart-needed", "warning",
            "A table has changed that a reload cannot apply.",
            "Restart the aggregator.";
        InternalError = "internal-error", "critical",
            "A bug stopped topofleet from working out the topology. The published one stays.",
            "Report it, with the log.";
    }
    "Quarantine" {
        QuarantineLimit = "quarantine-limit", "critical; info in a dry run",
            "More nodes are sick than `quarantine.max-nodes` allows, so the rest stay in service.",
            "Look for a common cause. Then repair nodes, drain them yourself, or raise the limit.";
        QuarantineFailed = "quarantine-failed", "warning",
            "Slurm could not be made to drain or release a node, or the quarantine is on and has no scheduler to tell.",
            "Fix the cause that it gives.";
        QuarantineLeft = "quarantine-left", "warning",
            "The quarantine is no longer on, but nodes that it drained are still drained.",
            "[Release them](quarantine.md#turn-it-off), or turn it on again.";
    }
    "Slurm" {
        SlurmUnreachable = "slurm-unreachable", "warning",
            "`scontrol` failed or timed out.",
            "Check slurmctld, and try `scontrol ping` as the aggregator's user.";
        SlurmOutputRefused = "slurm-output-refused", "warning",
            "No file was written, because this Slurm lacks the format, the file failed its check, or no node is located. Slurm keeps its old file.",
            "Fix the cause that it gives.";
        SlurmUpdateFailed = "slurm-update-failed", "warning; critical if slurmctld stopped",
            "An update failed and was undone, or the file cannot be written.",
            "Read slurmctld's log, and start slurmctld if it stopped.";
        SlurmUpdateHeld = "slurm-update-held", "warning",
            "A reconfigure would [undo a setting that was made with `scontrol`](slurm.md#settings-made-with-scontrol).",
            "Write the setting in `slurm.conf`, or set it back.";
        SlurmNotLinked = "slurm-not-linked", "warning; info in a dry run",
            "Slurm's topology file is not a link to topofleet's, or SlurmUser cannot read it.",
            "Run `topofleet slurm link`, or let SlurmUser into the folder.";
        SlurmApplierAbsent = "slurm-applier-absent", "warning",
            "`topofleet slurm apply` is not running.",
            "Start `topofleet-slurm-apply`.";
        SlurmWrongPlugin = "slurm-wrong-plugin", "warning",
            "`TopologyPlugin` does not match `slurm.format`.",
            "[Change the plugin](slurm.md#change-the-plugin), or change the format.";
        SlurmFileHidden = "slurm-file-hidden", "warning",
            "A `topology.yaml` makes Slurm ignore `topology.conf`.",
            "Remove `topology.yaml`, or use the `yaml` format.";
        SlurmFileEdited = "slurm-file-edited", "warning",
            "Someone edited topofleet's file. The edit was replaced, and saved as `FILE.edited`.",
            "Make the change in topofleet's configuration, and delete the saved copy.";
        SlurmDrift = "slurm-drift", "warning",
            "Within the last hour, slurmctld's topology differed from the file. topofleet reconfigures to correct that.",
            "Find out what else changes the topology.";
        SlurmConfPending = "slurm-conf-pending", "warning",
            "`slurm.conf` lists other nodes than the running slurmctld has.",
            "Restart slurmctld, or undo the edit.";
        SlurmConfUnread = "slurm-conf-unread", "warning",
            "The aggregator cannot read `slurm.conf`, so it does not update Slurm.",
            "Let it read the file, or set `slurm.slurm-conf`.";
        SlurmNodesLeftOut = "slurm-nodes-left-out", "warning or info",
            "Nodes are in `slurm.exclude`, or are missing from their partition's topology.",
            "Correct `slurm.exclude` or `slurm.topologies`.";
        SlurmPartitionTopology = "slurm-partition-topology", "warning or info",
            "A partition of NVLink racks does not use blocks (warning), or a partition of servers would do better on the tree (info).",
            "Add the `Topology=` that it prints, or change `slurm.format`. See [A mixed site](mixed-site.md).";
        SlurmNodeOverrides = "slurm-node-overrides", "warning",
            "A node's own `Topology=` in Slurm disagrees with its cabling.",
            "Correct or remove that setting.";
        SlurmBlocksReduced = "slurm-blocks-reduced", "warning or info",
            "Blocks were left out or the base size was lowered, because [Slurm is older than 25.05](blocks.md#before-slurm-2505).",
            "Upgrade Slurm, or fill the blocks.";
        SlurmBlockSizes = "slurm-block-sizes", "info",
            "The [block sizes](blocks.md#block-sizes) make Slurm refuse some job sizes, or do not keep jobs within pods.",
            "Submit with `--segment`, or set `slurm.block-sizes`.";
        SlurmBlockName = "slurm-block-name", "warning",
            "The [pattern for block names](blocks.md#block-names) gives a block no name of its own.",
            "Correct the pattern.";
    }
    "Kubernetes" {
        KubernetesUnreachable = "kubernetes-unreachable", "warning",
            "There are no credentials, or the API server does not answer or does not accept them. What is published stays.",
            "Check the credentials and the server. topofleet catches up by itself.";
        KubernetesForbidden = "kubernetes-forbidden", "warning",
            "The service account lacks the permission that the finding names.",
            "Apply the engine's role.";
        KubernetesMissingCrd = "kubernetes-missing-crd", "warning",
            "A CRD that an engine needs is not installed.",
            "Install it, or turn the engine off.";
        KubernetesRefused = "kubernetes-refused", "warning",
            "A webhook, a policy or a finalizer blocks a write.",
            "Fix the cause that it quotes. The write is retried at least every 30 s.";
        KubernetesContested = "kubernetes-contested", "warning",
            "Another controller has undone a write three times, or owns one of topofleet's objects or HyperNode members.",
            "Stop the other controller, which is often Topograph.";
        KubernetesLevels = "kubernetes-levels", "warning or info",
            "The levels of an existing `Topology` object no longer match the cluster. It is a warning if they split a group or leave Nodes out.",
            "Delete the object when nothing uses it, and topofleet makes a new one.";
        KubernetesWithheld = "kubernetes-withheld", "warning",
            "An output is empty, is too large or failed its check, so the last one stays. Or a Slinky annotation waits for slurmctld.",
            "Follow the remedy in the finding.";
        KubernetesStaleLabels = "kubernetes-stale-labels", "info",
            "Nodes have labels from Topograph that nothing keeps current.",
            "Set `kubernetes.labels.remove-topograph-labels`.";
        KubernetesNoToken = "kubernetes-no-token", "warning",
            "The Secret that `kubernetes.token-secret` names is missing, or no token can be stored.",
            "Create the Secret empty, or repair the state folder.";
        KubernetesStandby = "kubernetes-standby", "info",
            "Another aggregator holds the Lease, so this one writes nothing.",
            "Do nothing.";
        KubernetesDryRun = "kubernetes-dry-run", "info",
            "A dry run has writes that it did not make.",
            "End the dry run when they look right.";
    }
}

impl Kind {
    /// Whether a job on a node with a warning of this kind would fail or run slowly.
    pub fn sickens(self) -> bool {
        use Kind::*;
        matches!(
            self,
            AgentSilent
                | LinkErrors
                | LinkFlapping
                | MissingAdapter
                | MissingGpu
                | MissingLink
                | MissingPlane
                | MissingSwitch
                | NodeAbsent
                | NvlinkFault
                | PlanMissing
                | PortInactive
                | ProbeFailed
                | SlowLink
                | SlowPcie
                | UnansweredPort
        )
    }
}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}
