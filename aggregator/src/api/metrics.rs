//! `/metrics`. No label names a node or a switch, so the number of series does not grow with the
//! cluster.

use std::fmt;

use axum::{extract::State, http::header, response::IntoResponse};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, MetricEncoder, text},
    metrics::MetricType,
    registry::Registry,
};
use topofleet_common::counters::Counter;

use super::{
    Shared,
    error::Reply,
    model::{HeadRole, Health, QuarantineMode, QuarantineState},
    view::View,
};

/// Sweeps add a source for each fabric, and a broken cluster can have any number of those.
const MOST_SOURCES: usize = 64;

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
struct Family {
    /// A counter's ends in `_total`.
    name: &'static str,
    help: &'static str,
    series: Vec<(Labels, f64)>,
}

#[derive(Debug, Default)]
struct Scrape(Vec<Family>);

impl Scrape {
    fn one(&mut self, name: &'static str, help: &'static str, value: impl Into<Option<f64>>) {
        let series = value.into().map(|value| (Vec::new(), value)).into_iter().collect();
        self.0.push(Family { name, help, series });
    }

    fn by<'a>(
        &mut self,
        (name, label): (&'static str, &'static str),
        help: &'static str,
        values: impl IntoIterator<Item = (&'a str, f64)>,
    ) {
        let series = values.into_iter().map(|(text, value)| (vec![(label, text.into())], value));
        self.0.push(Family { name, help, series: series.collect() });
    }
}

/// The library writes OpenMetrics, which names a counter's family without `_total`; Prometheus's own
/// format and `promtool` want the full name. So all are encoded as gauges, and [`encode`] retypes.
impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let sample = |mut encoder: MetricEncoder<'_>, value: f64| {
            if value.fract() == 0.0 {
                encoder.encode_gauge(&(value as i64))
            } else {
                encoder.encode_gauge(&value)
            }
        };
        for Family { name, help, series } in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            match &series[..] {
                [(labels, value)] if labels.is_empty() => sample(family, *value)?,
                _ => series.iter().try_for_each(|(labels, value)| {
                    sample(family.encode_family(labels)?, *value)
                })?,
            }
        }
        Ok(())
    }
}

fn encode(scrape: Scrape) -> Result<String, fmt::Error> {
    let (mut registry, mut out) = (Registry::with_prefix("topofleet"), String::new());
    registry.register_collector(Box::new(scrape));
    text::encode_registry(&mut out, &registry)?;
    Ok(out.replace("_total gauge\n", "_total counter\n"))
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics",
    responses((status = 200, description = "Prometheus's text format", body = String)))]
pub async fn metrics(State(app): Shared) -> Reply {
    let text = app.read(|view| Ok(encode(scrape(view)).map_err(anyhow::Error::from)?)).await?;
    let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok((kind, text).into_response())
}

fn scrape(view: &View<'_>) -> Scrape {
    let (status, handle, mut out) =
        (view.status(super::access::Role::Anyone), &view.app.handle, Scrape::default());
    let (flag, count) = (|on: bool| f64::from(on), |count: usize| count as f64);

    out.by(("build_info", "version"), "The aggregator's version.", [(&*status.version, 1.0)]);
    out.one(
        "start_time_seconds",
        "When the aggregator started.",
        status.started_at.unix_seconds() as f64,
    );
    out.one(
        "leader",
        "1 if this head leads, as a single head always does.",
        flag(view.app.leads()),
    );
    out.one(
        "ready",
        "1 if a topology is published and more can be stored.",
        flag(view.app.is_ready()),
    );
    let (revision, connected) = (status.revision.as_ref(), view.snapshot.connected.len());
    let number = match view.app.front.as_ref().filter(|_| !view.app.leads()) {
        Some(front) => front.link.view.borrow().revision,
        None => revision.map(|revision| revision.number),
    };
    out.one("revision", "The published revision, or 0 for none.", number.unwrap_or(0) as f64);
    out.one("agents_connected", "Agents connected now.", count(connected));
    // The rest is the leader's to tell, or it would be counted twice.
    let Some(fleet) = &handle.fleet else { return out };
    let heads = status.standby.iter().flat_map(|standby| &standby.heads);
    let standbys = heads.filter(|head| head.role == HeadRole::Standby).count();
    out.one("standbys_ready", "Other heads that could take over.", count(standbys));
    out.one("frozen", "1 from freeze or rollback until resume.", flag(status.frozen.is_some()));
    out.one("awaiting_approval", "1 if a change needs approval.", flag(status.hold.is_some()));
    let published_at = revision.map(|revision| revision.published_at.unix_seconds() as f64);
    out.one("revision_timestamp_seconds", "When the published revision was made.", published_at);
    out.one("plans_total", "Topologies worked out since the start.", view.snapshot.plans as f64);
    let took = view.snapshot.plan_duration.as_secs_f64();
    out.one("last_plan_duration_seconds", "How long the latest topology took to work out.", took);

    let nodes = &status.nodes;
    let by_health = [nodes.ok, nodes.info, nodes.warning, nodes.critical].map(count);
    let by_health = Health::ALL.map(Health::name).into_iter().zip(by_health);
    out.by(("nodes", "health"), "Scheduled nodes, by their worst finding.", by_health);
    out.one("nodes_unplaced", "Scheduled nodes that nothing locates.", count(nodes.unplaced));
    out.one("leaf_groups", "Leaf groups of the tree.", count(status.leaf_groups));
    out.one("domains", "NVLink domains.", count(status.domains));

    let quarantine = &status.quarantine;
    let on = flag(quarantine.apply == QuarantineMode::On);
    out.one("quarantine_on", "1 if sick nodes are really drained.", on);
    out.one(
        "quarantine_max_nodes",
        "The most nodes that may be in quarantine.",
        count(quarantine.max_nodes),
    );
    let states = QuarantineState::ALL.map(|state| {
        let counted = quarantine.states.iter().find(|counted| counted.state == state);
        (state.name(), count(counted.map_or(0, |counted| counted.nodes)))
    });
    out.by(("quarantine_nodes", "state"), "Nodes in quarantine or bound for it.", states);

    let agents = &status.agents;
    out.one("agents_silent", "Known agents that are not connected.", count(agents.silent));
    out.one("agents_never_seen", "Scheduled nodes with no agent.", count(agents.never_seen));
    let versions = agents.versions.iter().map(|(version, agents)| (&**version, count(*agents)));
    out.by(("agents_by_version", "version"), "Known agents, by version.", versions);
    let refusals = fleet.refusals().into_iter().map(|(why, times)| (why, times as f64));
    out.by(("agent_refusals_total", "reason"), "Peers turned away, by reason.", refusals);

    let series = status.findings.kinds.iter().map(|kind| {
        let labels = vec![("kind", kind.kind.clone()), ("severity", kind.severity.name().into())];
        (labels, count(kind.count))
    });
    let help = "Findings that are not silenced.";
    out.0.push(Family { name: "findings", help, series: series.collect() });
    out.one("findings_silenced", "Findings that are silenced.", count(status.findings.silenced));

    let links = &view.snapshot.links;
    let counted = Counter::ALL.iter().zip(links.counted).map(|(it, sum)| (it.name(), sum as f64));
    let help = "What ports have counted since the start, whatever the cause.";
    out.by(("link_events_total", "counter"), help, counted);
    let faulty = links.tracks.iter().filter(|track| track.has_verdict()).count();
    let states = [("faulty", count(faulty)), ("watched", count(links.tracks.len() - faulty))];
    let help =
        "Cables that have counted errors or drops within a day, by whether that is a finding.";
    out.by(("links_with_events", "state"), help, states);

    let sources = status.sources.iter().take(MOST_SOURCES);
    let up = sources.clone().map(|source| (&*source.name, flag(source.error.is_none())));
    out.by(("source_up", "source"), "0 if the source's latest read failed.", up);
    let ages = sources.filter_map(|source| {
        Some((&*source.name, status.now.since(source.observed_at?).as_secs_f64()))
    });
    out.by(("source_age_seconds", "source"), "The age of the source's last good data.", ages);
    let up = status.engines.iter().map(|engine| (&*engine.name, flag(engine.ok)));
    out.by(("engine_up", "engine"), "0 if the engine's latest attempt failed.", up);
    let applied = status.engines.iter().map(|e| (&*e.name, e.applied.unwrap_or(0) as f64));
    out.by(("engine_applied_revision", "engine"), "The last revision that took effect.", applied);
    out
}
