//! The `Key=value` lines that slurm.conf, topology.conf and scontrol's answers share.

use super::{Error, refuse};

/// A file's statements and the lines that they start on, with comments removed and continued lines
/// joined.
pub fn statements(text: &str) -> Vec<(usize, String)> {
    let mut statements = Vec::<(usize, String)>::new();
    let mut continued = false;
    for (index, line) in text.lines().enumerate() {
        let comment = line.match_indices('#').find(|(at, _)| !line[..*at].ends_with('\\'));
        let line = comment.map_or(line, |(at, _)| &line[..at]).trim_end();
        let content = line.strip_suffix('\\').unwrap_or(line);
        match statements.last_mut() {
            Some((_, statement)) if continued => statement.push_str(content),
            _ if line.is_empty() => {}
            _ => statements.push((index + 1, content.to_owned())),
        }
        continued = line.ends_with('\\');
    }
    statements
}

/// The pairs of one statement. Keys ignore case.
pub(super) struct Fields<'a>(pub Vec<(&'a str, &'a str)>);

impl<'a> Fields<'a> {
    pub fn parse(statement: &'a str) -> Result<Self, Error> {
        let mut pairs = Vec::new();
        let mut rest = statement.trim();
        while !rest.is_empty() {
            let (key, after) = match rest.split_once('=') {
                Some((key, after)) if !key.trim_end().contains(char::is_whitespace) => (key, after),
                _ => refuse!("{:?} is not Key=value", rest.chars().take(40).collect::<String>()),
            };
            let after = after.trim_start();
            let (value, after) = match after.strip_prefix('"').and_then(|s| s.split_once('"')) {
                Some(quoted) => quoted,
                None => after.split_once(char::is_whitespace).unwrap_or((after, "")),
            };
            pairs.push((key.trim_end(), value));
            rest = after.trim_start();
        }
        Ok(Self(pairs))
    }

    /// A line of scontrol's, which quotes nothing and prints nothing as `` or `(null)`.
    pub fn shown(line: &'a str) -> Self {
        let pairs = line.split_whitespace().filter_map(|word| word.split_once('='));
        Self(pairs.filter(|(_, value)| !["", "(null)"].contains(value)).collect())
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| *value)
    }
}
