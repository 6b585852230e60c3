//! `topofleet status`.

use std::process::ExitCode;

use anyhow::Result;
use topofleet_topology::wording::counted;

use super::{
    client::Common,
    quarantine,
    screen::{BOLD, FAINT, PLAIN, Screen, ago, brief, span, style},
    standby,
};
use crate::api::model::{Health, Status};

/// So that it stays one screen. Failed ones come first.
const MOST_ROWS: usize = 8;

pub fn run(common: &Common) -> Result<ExitCode> {
    let status: Status = common.connect()?.get("status", &())?;
    common.print(&status, |screen, status| {
        verdict(screen, status);
        status.standby.iter().for_each(|heads| standby::summarize(screen, heads, status));
        cluster(screen, status);
        inputs_and_outputs(screen, status);
        quarantine::summarize(screen, &status.quarantine);
        findings(screen, status);
    })?;
    Ok(u8::from(status.health >= Health::Warning).into())
}

fn verdict(screen: &mut Screen, status: &Status) {
    let (word, health) = match status.health {
        Health::Ok | Health::Info => ("OK", Health::Ok),
        Health::Warning => ("WARNING", Health::Warning),
        Health::Critical => ("CRITICAL", Health::Critical),
    };
    let (critical, warning) = (status.findings.critical, status.findings.warning);
    let parts = [
        (critical > 0).then(|| counted(critical, "critical finding")),
        (warning > 0).then(|| counted(warning, "warning")),
        status.hold.as_ref().map(|_| "approval needed".into()),
        status.frozen.as_ref().map(|_| "frozen".into()),
        (!status.ready).then(|| "not ready".into()),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    let summary = if parts.is_empty() { "nothing is wrong".into() } else { parts.join(", ") };
    let uptime = span(status.now.since(status.started_at));
    screen.put(style(health).bold(), word).put(BOLD, format!(": {summary}"));
    screen.line(FAINT, format!("  (topofleet {}, up {uptime})", status.version));
    screen.gap();

    let warning = style(Health::Warning);
    if let Some(hold) = &status.hold {
        screen.fact("Approval", warning, &hold.message);
        if !hold.hostlist.is_empty() {
            screen.fact("", PLAIN, brief(&hold.hostlist));
        }
        screen.fact("", PLAIN, "`topofleet diff` shows it, and `topofleet approve` publishes it");
    } else if let Some(why) = &status.withheld
        && status.standby.as_ref().is_none_or(|heads| heads.leader.is_some())
    {
        screen.fact("Withheld", warning, why);
    }
    if let Some(freeze) = &status.frozen {
        screen.fact(
            "Frozen",
            warning,
            format!("{}: {}", ago(freeze.since, status.now), freeze.reason),
        );
        screen.fact("", PLAIN, "schedulers get no changes until `topofleet resume`");
    }
}

fn cluster(screen: &mut Screen, status: &Status) {
    let revision = status.revision.as_ref().map_or("nothing yet".into(), |revision| {
        format!("revision {}, {}", revision.number, ago(revision.published_at, status.now))
    });
    screen.fact("Published", PLAIN, revision);
    let (nodes, agents) = (&status.nodes, &status.agents);
    let mut shape = format!("{} in {}", nodes.total, counted(status.leaf_groups, "leaf group"));
    if status.domains > 0 {
        let domains = counted(status.domains, "NVLink domain");
        shape += &format!(" and {domains} (block size {})", status.block_size);
    }
    if nodes.unplaced > 0 {
        shape += &format!("; {} unplaced", nodes.unplaced);
    }
    screen.fact("Nodes", PLAIN, shape);

    let (connected, silent, never) = (agents.connected, agents.silent, agents.never_seen);
    let tone = if silent > 0 { style(Health::Warning) } else { PLAIN };
    screen.fact(
        "Agents",
        tone,
        format!("{connected} connected, {silent} silent, {never} never seen"),
    );
    if !agents.versions.is_empty() {
        let versions =
            agents.versions.iter().map(|(version, count)| format!("{count} on {version}"));
        screen.fact("", PLAIN, versions.collect::<Vec<_>>().join(", "));
    }
    let fabrics = status.fabrics.iter().map(|fabric| {
        let role = if fabric.compute { "compute" } else { "not scheduled on" };
        let switches = if fabric.switches == 1 { "switch" } else { "switches" };
        let size = format!("{} {switches}, {}", fabric.switches, counted(fabric.nodes, "node"));
        (true, format!("{}: {size}, {role}", fabric.name))
    });
    rows(screen, "Fabrics", fabrics.collect());
}

fn inputs_and_outputs(screen: &mut Screen, status: &Status) {
    let sources = status.sources.iter().map(|source| {
        let age = source.observed_at.map_or("no data yet".into(), |observed| {
            format!("data {} old", span(status.now.since(observed)))
        });
        let printed = source.detail.as_ref().map(|text| format!(": {text}"));
        let printed = printed.unwrap_or_default();
        let error = source.error.as_ref().map(|error| format!("; FAILED: {error}{printed}"));
        (error.is_none(), format!("{}: {age}{}", source.name, error.unwrap_or_default()))
    });
    rows(screen, "Sources", sources.collect());
    let engines = status.engines.iter().map(|engine| {
        let failed = if engine.ok { "" } else { "FAILED: " };
        let when = engine.reported_at.map(|at| format!(" ({})", ago(at, status.now)));
        (
            engine.ok,
            format!("{}: {failed}{}{}", engine.name, engine.summary, when.unwrap_or_default()),
        )
    });
    rows(screen, "Engines", engines.collect());
    if status.engines.is_empty() {
        screen.fact("Engines", PLAIN, "none, so no scheduler is told");
    }
}

fn rows(screen: &mut Screen, label: &str, mut rows: Vec<(bool, String)>) {
    rows.sort_by_key(|&(ok, _)| ok);
    for (at, (ok, text)) in rows.iter().take(MOST_ROWS).enumerate() {
        let tone = if *ok { PLAIN } else { style(Health::Critical) };
        screen.fact(if at == 0 { label } else { "" }, tone, text);
    }
    if rows.len() > MOST_ROWS {
        screen.fact("", FAINT, format!("and {} more, which --json lists", rows.len() - MOST_ROWS));
    }
}

fn findings(screen: &mut Screen, status: &Status) {
    let mut label = "Findings";
    for severity in [Health::Critical, Health::Warning, Health::Info] {
        let kinds = status.findings.kinds.iter().filter(|kind| kind.severity == severity);
        let kinds: Vec<_> = kinds.map(|kind| format!("{} {}", kind.count, kind.kind)).collect();
        if !kinds.is_empty() {
            let text = format!("{}: {}", severity.name(), kinds.join(", "));
            screen.fact(std::mem::take(&mut label), style(severity), text);
        }
    }
    if status.findings.silenced > 0 {
        let text = format!("silenced: {}", status.findings.silenced);
        screen.fact(std::mem::take(&mut label), FAINT, text);
    }
    if label.is_empty() {
        screen.fact("", FAINT, "`topofleet findings` says what to do");
    } else {
        screen.fact(label, PLAIN, "none");
    }
}
