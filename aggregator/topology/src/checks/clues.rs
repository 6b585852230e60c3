//! What tells a leaf's rail, apart from the host cables in it. Racks are built to one drawing, so
//! their leaves are named, and cabled to the spines, in the same order.

use super::view::View;

/// The racks on each side that one is compared with, which keeps a large hall linear.
const NEIGHBOURS: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clue {
    Name,
    /// The port that it has on its spines.
    SpinePort,
    /// Which spines those are. It compares only within a pod.
    Plane,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Token {
    Number(i64),
    Word(String),
}

/// What a clue says of one switch. Marks sort as people count.
pub type Mark = Vec<Token>;

impl Clue {
    pub const ALL: [Self; 3] = [Self::Name, Self::SpinePort, Self::Plane];

    pub fn mark(self, view: &View, switch: usize) -> Option<Mark> {
        let survey = view.survey;
        match self {
            Self::Name => Some(tokens(&survey.switches[switch].name)).filter(|it| !it.is_empty()),
            Self::SpinePort => Some(tokens(&survey.port_name(view.port_above(switch)?))),
            Self::Plane => Some(vec![Token::Number(view.tiers.plane[switch]?.try_into().ok()?)]),
        }
    }

    /// The mark of the switch that is to `own` as the second of `peers` is to the first.
    pub fn by_analogy(self, view: &View, own: usize, peers: [usize; 2]) -> Option<Mark> {
        let [from, to] = peers.map(|peer| self.mark(view, peer));
        analogy(&self.mark(view, own)?, &from?, &to?)
    }
}

/// A rack, and those that it is compared with.
pub fn around<T>(all: &[T], at: usize) -> &[T] {
    &all[at.saturating_sub(NEIGHBOURS)..all.len().min(at + NEIGHBOURS + 1)]
}

/// How the second mark differs from the first: by how much in each number, and whether in each word.
pub fn spacing(one: &[Token], other: &[Token]) -> Vec<i64> {
    let steps = one.iter().zip(other).map(|pair| match pair {
        (Token::Number(one), Token::Number(other)) => other - one,
        (one, other) => i64::from(one != other),
    });
    steps.collect()
}

/// Whether `own` is to several marks as `r01-leaf1` is to `r01-leaf0` and `r01-leaf2`. `None` unless
/// those differ in just one place.
pub fn is_of_family(own: &[Token], others: &[Mark]) -> Option<bool> {
    let first = others.first().filter(|first| others.iter().all(|it| it.len() == first.len()))?;
    let mut varying = (0..first.len()).filter(|&at| others.iter().any(|it| it[at] != first[at]));
    let place = varying.next().filter(|_| varying.next().is_none())?;
    Some(own.len() == first.len() && (0..own.len()).all(|at| at == place || own[at] == first[at]))
}

fn tokens(text: &str) -> Mark {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let token = |run| {
        let text = String::from_utf8_lossy(run).to_ascii_lowercase();
        text.parse::<u32>().map_or(Token::Word(text), |number| Token::Number(number.into()))
    };
    runs.map(token).collect()
}

fn analogy(own: &[Token], from: &[Token], to: &[Token]) -> Option<Mark> {
    let each = own.iter().zip(from).zip(to).map(|((own, from), to)| match (own, from, to) {
        (Token::Number(own), Token::Number(from), Token::Number(to)) => {
            Token::Number(own + to - from)
        }
        _ if from == to => own.clone(),
        _ => to.clone(),
    });
    (own.len() == from.len() && from.len() == to.len()).then(|| each.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leaf_is_found_by_how_another_rack_names_its_own() {
        for [own, from, to, expected] in [
            ["r02-leaf0", "r01-leaf0", "r01-leaf3", "r02-leaf3"],
            ["B09-LEAF-01-07", "A09-LEAF-01-02", "A09-LEAF-04-02", "b09-leaf-04-07"],
            ["leaf09", "leaf01", "leaf03", "leaf11"],
            ["su2a", "su1a", "su1c", "su2c"],
        ] {
            assert_eq!(analogy(&tokens(own), &tokens(from), &tokens(to)), Some(tokens(expected)));
        }
        assert_eq!(analogy(&tokens("spare"), &tokens("leaf1"), &tokens("leaf2")), None);
    }
}
