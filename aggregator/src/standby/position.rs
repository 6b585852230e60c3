//! Which of two states came later, or that neither came from the other. No I/O and no clock.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A head that has been off for more takeovers than this is taken to be behind.
const MOST_TERMS: usize = 64;

/// One state in a history of commits.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Random, and the same throughout a history.
    history: u64,
    /// [`Holding::changes`] of the folder that the history began with.
    first_changes: u64,
    /// The latest leaderships that led here: a random number for each, and its first serial.
    terms: Vec<(u64, u64)>,
    /// Counts the commits.
    pub serial: u64,
    /// Counts their bytes.
    pub written: u64,
    pub revision: Option<u64>,
    /// The fingerprint of the agents' certificate authority.
    pub authority: String,
    /// The heads that may hold a later state.
    pub heads: BTreeSet<String>,
}

impl Position {
    pub fn new(history: u64) -> Self {
        Self { history, ..Self::default() }
    }

    /// The next commit is a new leader's first.
    pub fn begin_term(&mut self, term: u64) {
        self.terms.push((term, self.serial + 1));
        self.terms.drain(..self.terms.len().saturating_sub(MOST_TERMS));
    }

    /// Whether `other` is this state, or one that it came from.
    pub fn includes(&self, other: &Self) -> bool {
        let term = other.terms.last().map(|&(term, _)| term);
        let last_serial = match self.terms.iter().position(|&(ours, _)| Some(ours) == term) {
            Some(at) => self.terms.get(at + 1).map_or(self.serial, |(_, first)| first - 1),
            None if self.terms.len() == MOST_TERMS => self.terms[0].1 - 1,
            None => return false,
        };
        self.history == other.history && other.serial <= last_serial
    }
}

/// What a head's state folder holds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    /// `None` if it has never been shared.
    pub position: Option<Position>,
    /// It has been changed since then, without the other heads.
    pub alone: bool,
    pub revision: Option<u64>,
    /// Counts its commits of the ledger, the controls and revisions.
    pub changes: u64,
    pub authority: Option<String>,
    /// Nothing has been published from it, and it has no token, verdict or enrolled agent.
    pub is_blank: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Same,
    Behind,
    Ahead,
    /// Each has something that the other lacks.
    Apart,
}

impl Holding {
    /// What its first term goes on from. `history` is for a folder that has never been shared.
    pub fn start(&self, history: u64) -> Position {
        let first = || Position { first_changes: self.changes, ..Position::new(history) };
        self.position.clone().unwrap_or_else(first)
    }

    pub fn relation(&self, other: &Position) -> Relation {
        let Some(own) = &self.position else {
            let is_behind =
                self.is_copy_of(Some(&other.authority), other.revision, other.first_changes);
            return if is_behind { Relation::Behind } else { Relation::Apart };
        };
        match (other.includes(own) && !self.alone, own.includes(other)) {
            (true, true) => Relation::Same,
            (true, false) => Relation::Behind,
            (false, true) => Relation::Ahead,
            (false, false) => Relation::Apart,
        }
    }

    /// For a folder that has never been shared, such as one that was made from a backup. A freeze
    /// or a silence makes no revision, so `changes` must not be later either.
    fn is_copy_of(&self, authority: Option<&String>, revision: Option<u64>, changes: u64) -> bool {
        // A database that replaced a damaged one has only the count.
        let is_earlier =
            self.revision.is_none() || (self.revision <= revision && self.changes <= changes);
        self.is_blank || (self.authority.as_ref() == authority && is_earlier)
    }

    /// Whether `other` would follow this, were it put in etcd.
    pub fn covers(&self, other: &Self) -> bool {
        match &self.position {
            Some(own) => matches!(other.relation(own), Relation::Same | Relation::Behind),
            None if self.is_blank => other.position.is_none() && other.is_blank,
            None => {
                other.position.is_none()
                    && other.is_copy_of(self.authority.as_ref(), self.revision, self.changes)
            }
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::{Relation::*, *};

    /// After a term with this number and so many commits.
    pub fn after(from: &Position, term: u64, commits: u64) -> Position {
        let mut next = from.clone();
        next.begin_term(term);
        Position { serial: next.serial + commits, ..next }
    }

    pub fn holding(position: &Position) -> Holding {
        Holding { position: Some(position.clone()), ..Holding::default() }
    }

    #[test]
    fn a_state_is_behind_only_what_came_from_it() {
        let early = after(&Position::new(1), 1, 5);
        let late = Position { serial: 9, ..early.clone() };
        // etcd was restored to `early`, and another head went on from there.
        let fork = after(&early, 2, 20);
        let foreign = after(&Position::new(2), 1, 50);
        let far = (10..200).fold(late.clone(), |from, term| after(&from, term, 1));
        for (own, other, joined, alone) in [
            (&early, &early, Same, Ahead),
            (&early, &late, Behind, Apart),
            (&late, &early, Ahead, Ahead),
            (&early, &fork, Behind, Apart),
            (&late, &fork, Apart, Apart),
            (&early, &foreign, Apart, Apart),
            (&late, &far, Behind, Apart),
            (&far, &late, Ahead, Ahead),
        ] {
            assert_eq!(holding(own).relation(other), joined, "{own:?} {other:?}");
            assert_eq!(Holding { alone: true, ..holding(own) }.relation(other), alone);
        }
    }

    #[test]
    fn an_older_copy_with_the_same_revision_never_replaces_the_folder_that_it_came_from() {
        let folder = |changes| Holding {
            authority: Some("ours".into()),
            revision: Some(7),
            changes,
            ..Holding::default()
        };
        let (copy, frozen) = (folder(10), folder(11));
        assert!(frozen.covers(&copy) && !copy.covers(&frozen));
        let etcd = |from: &Holding| Position {
            authority: "ours".into(),
            revision: Some(8),
            ..from.start(1)
        };
        assert_eq!(copy.relation(&etcd(&frozen)), Behind);
        assert_eq!(frozen.relation(&etcd(&copy)), Apart);
        assert_eq!(Holding { revision: None, ..frozen }.relation(&etcd(&copy)), Behind);
    }

    #[test]
    fn a_folder_that_was_never_shared_follows_only_if_it_is_blank_or_an_earlier_copy() {
        let etcd = Position { authority: "ours".into(), revision: Some(7), ..Position::new(1) };
        for (authority, revision, is_blank, relation) in [
            ("theirs", None, true, Behind),
            ("ours", Some(7), false, Behind),
            ("ours", Some(8), false, Apart),
            ("theirs", Some(1), false, Apart),
            ("theirs", None, false, Apart),
        ] {
            let own = Holding {
                authority: Some(authority.into()),
                revision,
                is_blank,
                ..Holding::default()
            };
            assert_eq!(own.relation(&etcd), relation, "{own:?}");
        }
    }
}
