//! Finds what a caller names, or says what they may have meant.

use topofleet_common::Guid;
use topofleet_topology::{TopologyPlan, wording};

use super::error::{Error, Reply};

/// A misspelt name must not read as "no node matches".
pub fn must_exist<'a>(
    what: &str,
    wanted: Option<&str>,
    mut names: impl Iterator<Item = &'a str> + Clone,
) -> Reply<()> {
    match wanted {
        Some(topofleet_topology::UNPLACED) | None => Ok(()),
        Some(wanted) if names.clone().any(|name| name.eq_ignore_ascii_case(wanted)) => Ok(()),
        Some(wanted) => Err(unknown(what, wanted, &mut names)),
    }
}

/// By its name or its GUID, whether it is in sight or only remembered.
pub fn find_switch(plan: &TopologyPlan, wanted: &str) -> Reply<(String, Guid)> {
    let (all, wanted) = (plan.switches(), wanted.trim());
    let those = |is_it: &dyn Fn(&str, Guid) -> bool| {
        let found: Vec<_> = all.iter().filter(|(name, guid)| is_it(name, *guid)).collect();
        (!found.is_empty()).then_some(found)
    };
    // A name that several switches share is shown with each one's GUID.
    let shared = format!("{} (", wanted.to_lowercase());
    let found = those(&|name, _| name == wanted)
        .or_else(|| those(&|name, _| name.eq_ignore_ascii_case(wanted)))
        .or_else(|| those(&|_, guid| wanted.parse() == Ok(guid)))
        .or_else(|| those(&|name, _| name.to_lowercase().starts_with(&shared)));
    match found.as_deref() {
        Some([only]) => Ok((*only).clone()),
        Some(several) => {
            let guids = wording::list(several.iter().map(|(_, guid)| guid.to_string()));
            Err(Error::bad(format!("several switches are called {wanted}; give one of {guids}")))
        }
        None => Err(unknown("switch", wanted, all.iter().map(|(name, _)| name.as_str()))),
    }
}

pub fn unknown<'a>(what: &str, wanted: &str, names: impl Iterator<Item = &'a str>) -> Error {
    // No name is longer, and comparing costs the product of the lengths.
    let wanted: String = wanted.chars().take(253).collect();
    let lower = wanted.to_lowercase();
    let nearest = names
        .map(|name| (strsim::levenshtein(&lower, &name.to_lowercase()), name))
        .min()
        .filter(|(distance, name)| distance * 3 <= name.len());
    Error::not_found(match nearest {
        Some((_, name)) => format!("no {what} is called {wanted}; did you mean {name}?"),
        None if what == "switch" => {
            format!("no switch is called {wanted}; `topofleet node NAME` shows a node's")
        }
        None => format!("no {what} is called {wanted}; `topofleet nodes` lists them"),
    })
}
