//! The nodes to schedule: a hostlist, or a file with a list or a table of them.

use std::{collections::HashSet, io::Read};

use anyhow::{Context, Result, bail, ensure};
use topofleet_common::{
    NodeName, natural_order,
    text::{self, Limit, excerpt},
};
use topofleet_topology::hostlist;

use super::{
    saved::{self, has_digit},
    sheet::Sheet,
    table::{self, Columns, NODE, shape},
};

const COLUMNS: Columns<1> = Columns { headings: [NODE], needed: 1 };

/// `sinfo -N` has a line for a node in each of its partitions.
const MOST_MENTIONS: usize = 4 * hostlist::MAX_NAMES;

/// Each node of a hostlist once, in order.
pub fn nodes(hostlist: &str) -> Result<Vec<NodeName>> {
    distinct(hostlist::expand(&text::plain(hostlist))?)
}

/// Each node once, in order.
pub fn node_list(input: impl Read + Send) -> Result<Vec<NodeName>> {
    let sheet = Sheet::read(input, Limit::TABLE, &COLUMNS)?;
    let mut list = List::default();
    let read = COLUMNS.read(&sheet.text, |number, [cell]| list.add(number, cell));
    sheet.within(read.and_then(|headings| {
        for (number, line) in saved::lines(&sheet.text).take_while(|_| headings == 0) {
            list.add(number, &text::plain(line)).with_context(|| format!("line {number}"))?;
        }
        // One heading can be a title, over anything.
        list.finish(headings > 1)
    }))
}

fn distinct(mut nodes: Vec<NodeName>) -> Result<Vec<NodeName>> {
    let mut seen = HashSet::new();
    nodes.retain(|node| seen.insert(node.clone()));
    ensure!(!nodes.is_empty(), "it names no node");
    ensure!(
        nodes.len() <= hostlist::MAX_NAMES,
        "it is over the limit of {} nodes",
        hostlist::MAX_NAMES
    );
    Ok(nodes)
}

/// A name or a hostlist, as it was written.
struct Item {
    line: usize,
    text: String,
    /// What separates it from an item before it on its line.
    after: Option<Separator>,
}

#[derive(Clone, Copy, PartialEq)]
enum Separator {
    Comma,
    Space,
}

#[derive(Default)]
struct List {
    items: Vec<Item>,
    nodes: Vec<NodeName>,
}

impl List {
    /// Hostlists between commas, semicolons or spaces, perhaps after a bullet or kubectl's `node/`,
    /// and before MPI's slot count or a comment.
    fn add(&mut self, number: usize, line: &str) -> Result<()> {
        let line =
            line.split('#').next().filter(|start| start.ends_with([' ', '\t'])).unwrap_or(line);
        let line =
            line.strip_prefix(['-', '*']).filter(|rest| rest.starts_with(' ')).unwrap_or(line);
        let (mut inside, mut after) = (false, None);
        let parts = line.split_inclusive(|letter| {
            inside = letter == '[' || inside && letter != ']';
            !inside && ",; \t".contains(letter)
        });
        for part in parts {
            let word = part.trim_end_matches([',', ';', ' ', '\t']).trim_matches(['"', '\'']);
            if !word.is_empty() && !word.contains("slots=") {
                let word = word.strip_prefix("node/").unwrap_or(word);
                let counted =
                    word.rsplit_once(':').filter(|(_, slots)| slots.parse::<u16>().is_ok());
                let word = counted.map_or(word, |(name, _)| name);
                ensure!(
                    !word.ends_with('-') && !word.contains(".."),
                    "write a range in brackets, as in gpu[01-08], and not {:?}",
                    excerpt(line)
                );
                ensure!(
                    word.parse::<u64>().is_err(),
                    "{word:?} is a number; head the column of names \"hostname\""
                );
                self.nodes.extend(hostlist::expand(word)?);
                ensure!(
                    self.nodes.len() <= MOST_MENTIONS,
                    "it is over the limit of {MOST_MENTIONS} names"
                );
                self.items.push(Item { line: number, text: word.into(), after });
                after = Some(Separator::Space);
            }
            after =
                after.map(|old| if part.ends_with([',', ';']) { Separator::Comma } else { old });
        }
        Ok(())
    }

    /// Almost any word is a valid name, so a title, a total or a second column would pass for nodes.
    fn finish(self, is_table: bool) -> Result<Vec<NodeName>> {
        let numbered = || self.items.iter().filter(|item| has_digit(&item.text));
        let (any_numbered, any_capital) = (numbered().next().is_some(), numbered().any(is_capital));
        let one_line = self.items.iter().filter(|item| item.after.is_none()).count() == 1;
        for (at, item) in self.items.iter().enumerate().filter(|(_, item)| !has_digit(&item.text)) {
            let beside = [item.after, self.items.get(at + 1).and_then(|next| next.after)];
            let in_sentence = beside
                .iter()
                .flatten()
                .any(|&mark| mark == Separator::Space || !one_line && !is_table);
            let key = table::key(&item.text);
            if NODE.contains(&&*key)
                || ["total", "totals", "subtotal", "sum", "tbd"].contains(&&*key)
                || any_numbered && (in_sentence || is_capital(item) && !any_capital)
            {
                bail!(
                    "line {}: {:?} could be a title, a note or a name; put # before a title, head a table's column \"node\", \
                     or give a name in lower case on a line of its own",
                    item.line,
                    item.text
                );
            }
        }
        if let Some(Item { line, text, .. }) = self.other_column().filter(|_| !is_table) {
            bail!(
                "line {line}: {text:?} seems to be in another column than the names; keep only those, or head them \"node\""
            );
        }
        if let Some(Item { line, text, .. }) = self.numbered_title(is_table) {
            bail!(
                "line {line}: {text:?} could be a title or a name; put # before a title, or a name's number in brackets, as in gpu[1]"
            );
        }
        no_typed_range(self.items.iter().map(|item| (item.line, item.text.as_str())))?;
        distinct(self.nodes)
    }

    /// An item that shows the lines to have a second column: one after the first of its line that is
    /// repeated, or that on two lines has another shape than every line's first item.
    fn other_column(&self) -> Option<&Item> {
        let is_number = |item: &Item| !item.text.contains(char::is_alphabetic);
        let kind =
            |item: &Item| if has_digit(&item.text) { shape(&item.text) } else { String::new() };
        let (first, later): (Vec<_>, Vec<_>) =
            self.items.iter().partition(|item| item.after.is_none());
        let kinds: HashSet<_> = first.iter().map(|item| kind(item)).collect();
        let mut unlike =
            later.iter().filter(|item| !item.text.contains('[') && !kinds.contains(&kind(item)));
        let column = unlike
            .clone()
            .next()
            .filter(|one| unlike.any(|other| other.line != one.line || is_number(other)));
        let (mut seen, first_is_number) =
            (HashSet::new(), first.first().is_some_and(|item| is_number(item)));
        let again = later.iter().find(|item| {
            first_is_number && !is_number(item)
                || !has_digit(&item.text) && !seen.insert(&item.text)
        });
        column.or(again).copied()
    }

    /// `GB200 NVL72` over names in lower case, or `Rack1` among names of another series.
    fn numbered_title(&self, is_table: bool) -> Option<&Item> {
        let (first, last) = (self.items.first()?, self.items.last()?);
        let single = |item: &Item| !item.text.contains('[');
        let on_top = |item: &Item| item.line == first.line;
        let is_title = !is_table
            && !on_top(last)
            && self.items.iter().all(|item| match on_top(item) {
                true => is_capital(item) && single(item) && shape(&item.text) != shape(&last.text),
                false => !is_capital(item),
            });
        let is_section = |item: &&Item| {
            single(item)
                && ["rack#", "row#", "pod#"].contains(&&*shape(&item.text).replace('-', ""))
        };
        let section = self.items.iter().find(is_section);
        is_title.then_some(first).or(section.filter(|_| !is_section(&last)))
    }
}

fn is_capital(item: &Item) -> bool {
    item.text.starts_with(|first: char| first.is_ascii_uppercase())
}

/// Refuses `gpu01-gpu08`, unless such names show by their numbers that they are a rack and a tray.
pub(super) fn no_typed_range<'a>(
    names: impl Iterator<Item = (usize, &'a str)> + Clone,
) -> Result<()> {
    let mut pairs = names.filter_map(|(line, text)| {
        let (middle, _) = text.match_indices('-').nth(text.matches('-').count() / 2)?;
        let (low, high) = (&text[..middle], &text[middle + 1..]);
        let stem = |name: &'a str| name.trim_end_matches(|last: char| last.is_ascii_digit());
        (stem(low) == stem(high) && stem(low) != low && stem(low).contains(char::is_alphabetic))
            .then_some((line, text, low, high))
    });
    let mut starts = HashSet::new();
    if pairs.clone().all(|(.., low, high)| natural_order(low, high).is_lt() && starts.insert(low))
        && let Some((line, text, ..)) = pairs.next()
    {
        bail!(
            "line {line}: {text:?} could be a range or a name; write a range in brackets, as in gpu[01-08]"
        );
    }
    Ok(())
}
