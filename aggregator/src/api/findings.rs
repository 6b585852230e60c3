//! `/api/v1/findings`, and lists of findings for other replies.

use axum::extract::{Query, State, rejection::QueryRejection};
use topofleet_common::NodeName;
use topofleet_topology::Finding;

use super::{
    Shared,
    asked::{Nodes, Place},
    error::{Reply, json},
    model::{self, FindingFilter, Health},
    view::View,
};

/// What is wrong, and what to do about it
#[utoipa::path(get, path = "/api/v1/findings", params(FindingFilter),
    responses((status = 200, description = "Those that match", body = model::Findings)))]
pub async fn findings(
    State(app): Shared,
    filter: Result<Query<FindingFilter>, QueryRejection>,
) -> Reply {
    let Query(filter) = filter?;
    app.read_large(move |view| {
        let nodes = Nodes::parse(filter.nodes.as_deref())?;
        let nodes = nodes.map(|nodes| (nodes, view.snapshot.plan.branches()));
        let place =
            |found| nodes.as_ref().map_or(Some(Place::On), |(it, tree)| it.place(found, tree));
        let text = filter.text.as_deref().unwrap_or_default().to_lowercase();
        let chosen = (view.snapshot.findings.iter())
            .filter(|it| filter.severity.is_none_or(|least| Health::from(it.severity) >= least))
            .filter(|it| filter.kind.as_ref().is_none_or(|kind| kind == it.kind.as_str()))
            .filter(|it| text.is_empty() || mentions(it, &text))
            .filter(|it| filter.silenced || !view.snapshot.is_silenced(it))
            .filter_map(|it| Some((it, place(it)?)));
        json(&listed(view, chosen.collect(), filter.limit))
    })
    .await
}

/// Keeps their order, but for the silenced ones, which go last.
pub fn listed(
    view: &View<'_>,
    mut chosen: Vec<(&Finding, Place)>,
    limit: Option<usize>,
) -> model::Findings {
    chosen.sort_by_cached_key(|(finding, _)| view.snapshot.is_silenced(finding));
    let shown = chosen.iter().take(limit.unwrap_or(usize::MAX));
    let findings = shown.map(|&(finding, place)| view.finding_at(finding, place)).collect();
    model::Findings { total: chosen.len(), findings }
}

/// For a reader's own search. `text` is in lower case.
pub fn mentions(finding: &Finding, text: &str) -> bool {
    let words = [finding.kind.as_str(), &finding.message].into_iter();
    words
        .chain(finding.nodes.iter().map(NodeName::as_str))
        .chain(finding.switches.iter().map(String::as_str))
        .any(|word| word.to_lowercase().contains(text))
}
