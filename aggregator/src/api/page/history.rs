//! The history of one part. A request that listed its nodes could be too long for an address.

use axum::extract::{
    Path, Query, State,
    rejection::{PathRejection, QueryRejection},
};
use serde::Deserialize;
use topofleet_common::NodeName;
use topofleet_topology::{Finding, same_cable};

use super::{
    cable,
    part::{Asked, find_finding},
    tree,
};
use crate::api::{
    Shared,
    asked::Nodes,
    error::{Reply, json},
    history::{Scope, look_up},
    model::History,
    node, switches,
    view::View,
};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Node,
    Group,
    Domain,
    Switch,
    Cable,
    Finding,
}

pub async fn history(
    State(app): Shared,
    kind: Result<Path<Kind>, PathRejection>,
    asked: Result<Query<Asked>, QueryRejection>,
) -> Reply {
    let (Path(kind), Query(asked)) = (kind?, asked?);
    app.read_large(move |view| json(&history_of(view, kind, &asked)?)).await
}

fn history_of(view: &View<'_>, kind: Kind, asked: &Asked) -> Reply<History> {
    let plan = &view.snapshot.plan;
    let of = |nodes: Vec<NodeName>, about: Option<&dyn Fn(&Finding) -> bool>| {
        let nodes = Some(Nodes::new(nodes));
        look_up(view, Scope { nodes, about, limit: asked.limit, ..Scope::default() })
    };
    let of_place = |name: &str, nodes: Vec<NodeName>| {
        let (nodes, place) = (Some(Nodes::new(nodes)), Some(name));
        look_up(view, Scope { nodes, place, limit: asked.limit, ..Scope::default() })
    };
    match kind {
        Kind::Node => of(vec![node::find(view, &asked.name)?.name], None),
        Kind::Group => tree::group(view, asked).and_then(|it| of_place(&it.name, it.part.nodes)),
        Kind::Domain => tree::domain(view, asked).and_then(|it| of_place(&it.name, it.part.nodes)),
        Kind::Switch => {
            let switch = switches::find(view, &asked.name)?;
            let nodes = switch.losses.into_iter().flat_map(|loss| loss.nodes).collect();
            of(nodes, Some(&|finding| switches::names_switch(finding, &switch.name)))
        }
        Kind::Cable => {
            let ends = cable::find(view, &asked.name, &asked.port)?.ends;
            let nodes = plan.nodes_behind(&ends).into_iter().cloned().collect();
            of(nodes, Some(&|finding| finding.cables().any(|it| same_cable(it, &ends))))
        }
        Kind::Finding => {
            let nodes = plan.nodes_concerned(find_finding(view, &asked.name).into_iter());
            of(nodes.into_iter().cloned().collect(), Some(&|finding| finding.id() == asked.name))
        }
    }
}
