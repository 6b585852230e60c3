//! The references of both configurations. The parser gives the keys, since it lists them when it
//! meets an unknown one. A row's default and meaning are written on the page, and the default is
//! checked by setting it.

use std::{collections::BTreeMap, fmt::Debug};

use serde::de::DeserializeOwned;

use crate::page;

/// What tables need before they parse. `[]` marks one that can be repeated.
const REQUIRED: &[(&str, &str)] = &[
    ("cloud[]", "provider = 'aws'"),
    ("slurm.topologies[]", "name = 'a'"),
    ("slurm.topologies[]", "plugin = 'tree'"),
    ("kubernetes.slinky.topologies[]", "name = 'a'"),
    ("standby", "etcd = []"),
    ("standby", "secret-file = 'a'"),
];

/// The names that lead to a key, and for each whether it is a table that can be repeated.
#[derive(Clone, Default)]
struct Key(Vec<(String, bool)>);

impl Key {
    fn with(&self, name: &str, repeats: bool) -> Self {
        Self([&self.0[..], &[(name.into(), repeats)]].concat())
    }

    fn dotted(&self) -> String {
        Vec::from_iter(self.0.iter().map(|(name, _)| name.as_str())).join(".")
    }

    /// A configuration with only `line` in this key's table. Without a line, it has only the
    /// tables on the way there that are repeated or need keys.
    fn document(&self, line: Option<&str>) -> String {
        let (mut table, mut inner) = (self.clone(), Vec::from_iter(line.map(String::from)));
        table.0.pop();
        while let Some((name, repeats)) = table.0.last().cloned() {
            let path = table.dotted() + if repeats { "[]" } else { "" };
            let required = REQUIRED.iter().filter(|it| it.0 == path);
            inner.extend(required.map(|(_, line)| line.to_string()));
            if repeats {
                inner = vec![format!("{name} = [{{ {} }}]", inner.join(", "))];
            } else if !inner.is_empty() {
                inner = vec![format!("{name} = {{ {} }}", inner.join(", "))];
            }
            table.0.pop();
        }
        inner.concat()
    }
}

/// Every key under `table`, or nothing if that is no table with fixed keys.
fn discover<T: DeserializeOwned>(table: &Key) -> Vec<Key> {
    let probe = table.with("probe", false).document(Some("probe = 0"));
    let Err(error) = toml::from_str::<T>(&probe) else { return Vec::new() };
    let names = error.message().strip_prefix("unknown field `probe`").unwrap_or_default();
    let under = |name| {
        let mut tables = [false, true].into_iter().map(|it| discover::<T>(&table.with(name, it)));
        tables.find(|keys| !keys.is_empty()).unwrap_or_else(|| vec![table.with(name, false)])
    };
    names.split('`').skip(1).step_by(2).flat_map(under).collect()
}

/// Whether the key, or a table around it, has no value in a configuration's `{:#?}`.
fn is_unset(key: &Key, shown: &str) -> bool {
    let depth = |line: &str| line.len() - line.trim_start().len();
    let mut lines = Vec::from_iter(shown.lines());
    key.0.iter().any(|(name, _)| {
        let field = format!("{}: ", name.replace('-', "_"));
        let value = |line: &str| Some(line.trim_start().strip_prefix(&field)?.to_owned());
        let found =
            lines.iter().enumerate().filter_map(|(at, it)| Some((depth(it), at, value(it)?)));
        let (outer, at, value) =
            found.min().unwrap_or_else(|| panic!("no field is called {field}"));
        lines = lines[at + 1..].iter().copied().take_while(|line| depth(line) > outer).collect();
        ["None,", "\"\","].contains(&value.as_str())
    })
}

/// A default that is all code is a TOML value. Any other says in words what no value means.
fn is_default<T: DeserializeOwned + Debug>(key: &Key, cell: &str) -> bool {
    let shown = |line| toml::from_str::<T>(&key.document(line)).map(|it| format!("{it:#?}"));
    let (path, plain) = (key.dotted(), shown(None).unwrap());
    let (table, name) = path.rsplit_once('.').unwrap_or(("", &path));
    let required =
        REQUIRED.iter().any(|it| it.0.trim_end_matches("[]") == table && it.1.starts_with(name));
    match cell.split('`').collect::<Vec<_>>()[..] {
        ["", value, ""] => shown(Some(&format!("{name} = {value}"))) == Ok(plain),
        ["Required"] if required => true,
        _ => !cell.is_empty() && is_unset(key, &plain),
    }
}

/// A part's label names the tables whose shared keys it lists, with `.` for the top. A key goes in the
/// first part that names the innermost table around it.
fn check<T: DeserializeOwned + Debug>(name: &str) {
    let text = page::read(name);
    let tables = |label: &str| {
        Vec::from_iter(
            label.split(' ').map(|it| format!("{it}.").trim_start_matches('.').to_owned()),
        )
    };
    let named = Vec::from_iter(page::parts(&text).flat_map(|(label, ..)| tables(label)));
    let mut left = Vec::from_iter(discover::<T>(&Key::default()).into_iter().map(|key| {
        let path = key.dotted();
        let table = named.iter().filter(|it| path.starts_with(*it)).max_by_key(|it| it.len());
        (table.unwrap().clone(), path[table.unwrap().len()..].to_owned(), key)
    }));
    let written: BTreeMap<_, _> = page::parts(&text)
        .flat_map(|(label, rows, _)| {
            rows.lines().filter_map(move |row| {
                let (key, rest) = row.strip_prefix("| `")?.split_once("` | ")?;
                Some(((label, key), rest.strip_suffix(" |")?.split_once(" | ")?))
            })
        })
        .collect();

    let mut wrong = Vec::new();
    page::generate(name, |label| {
        let (tables, mut rows) = (tables(label), Vec::new());
        let own = left.iter().filter(|(table, ..)| *table == tables[0]);
        for short in Vec::from_iter(own.map(|(_, short, _)| short.clone())) {
            let listed = |it: &(String, String, Key)| tables.contains(&it.0) && it.1 == short;
            if left.iter().filter(|it| listed(it)).count() < tables.len() {
                continue;
            }
            let (default, meaning) = written.get(&(label, &*short)).copied().unwrap_or_default();
            for (.., key) in left.extract_if(.., |it| listed(it)) {
                if meaning.is_empty() || !is_default::<T>(&key, default) {
                    wrong.push(key.dotted());
                }
            }
            rows.push([format!("`{short}`"), default.into(), meaning.into()]);
        }
        page::table(["Key", "Default", "Meaning"], rows)
    });
    wrong.extend(left.iter().map(|(.., key)| key.dotted()));
    assert!(wrong.is_empty(), "docs/{name} needs a true default and a meaning for {wrong:#?}");
}

#[test]
fn every_key_of_the_aggregator_is_listed_with_its_default() {
    check::<topofleet::config::Config>("configuration.md");
}

#[test]
fn every_key_of_the_agent_is_listed_with_its_default() {
    check::<topofleet_agent::Config>("agent-configuration.md");
}

#[test]
fn a_wrong_default_is_noticed() {
    type Config = topofleet::config::Config;
    let keys = discover::<Config>(&Key::default());
    for (path, right, wrong) in [
        ("settle.quiet", "`\"1000ms\"`", "`\"2s\"`"),
        ("netq.interval", "`\"1m\"`", "None"),
        ("cloud.region", "None", "`\"us-east-1\"`"),
    ] {
        let key = keys.iter().find(|key| key.dotted() == path).unwrap();
        assert!(is_default::<Config>(key, right) && !is_default::<Config>(key, wrong), "{path}");
    }
}
