//! The one reader of tables. Columns go by their headings, never by their place or their content.

mod row;

use anyhow::{Context, Result, bail, ensure};
pub(super) use row::cells;
use row::{LONGEST_ROW, Layout, Row, clean, split, words};
use topofleet_common::text::excerpt;

use super::saved::{has_digit, is_noise, is_rule};

/// What a column of node names can be called, the surest first. Plurals come last, since sinfo's
/// `NODES` is a count.
pub(super) const NODE: &[&str] = &[
    "nodelist",
    "nodename",
    "nodenames",
    "hostnames",
    "hostname",
    "hostlist",
    "node",
    "host",
    "fqdn",
    "servername",
    "server",
    "name",
    "names",
    "nodes",
    "hosts",
];
/// These count as headings only between separators. Between spaces, they are words of a title.
const PLURALS: [&str; 3] = ["names", "nodes", "hosts"];

/// Lines that are searched for the headings, below titles and an export's details.
pub(super) const MOST_ABOVE: usize = 30;
/// Rows that show whether a line is their headings or their title.
const SAMPLE: usize = 5;
/// The longest line of aligned headings. sinfo's and kubectl's take under 300 bytes.
const WIDEST_ALIGNED: usize = 2048;

/// What a kind of table has.
pub(super) struct Columns<const N: usize> {
    /// For each column, its possible headings in lower-case letters and digits. The first column
    /// names the row, and must be there.
    pub headings: [&'static [&'static str]; N],
    /// How many of them a line must have to be the headings.
    pub needed: usize,
}

pub(super) struct Headings<'a, const N: usize> {
    number: usize,
    line: &'a str,
    layout: Layout,
    cells: Vec<String>,
    /// Where each heading starts, if they are aligned.
    starts: Vec<usize>,
    places: [Option<usize>; N],
    /// Whether rows may have notes to the right of the last heading.
    has_margin: bool,
}

/// A heading without its letter case, spaces, punctuation or a remark in brackets.
pub(super) fn key(heading: &str) -> String {
    let letters = heading.split('(').next().unwrap_or_default().chars();
    letters
        .filter(|letter| letter.is_alphanumeric())
        .map(|letter| letter.to_ascii_lowercase())
        .collect()
}

impl<const N: usize> Columns<N> {
    /// Gives each row's line and cells to `row`, with `""` for what is absent. Returns the number
    /// of headings, which is zero if `text` is no table.
    pub fn read(
        &self,
        text: &str,
        row: impl FnMut(usize, [&str; N]) -> Result<()>,
    ) -> Result<usize> {
        let Some(headings) = self.find(text) else { return Ok(0) };
        headings.check(text)?;
        headings.read(text, row)?;
        Ok(headings.cells.len())
    }

    pub fn are_in(&self, text: &str) -> bool {
        self.find(text).is_some()
    }

    /// A title can hold a heading's word, so what stands under each candidate decides.
    fn find<'a>(&self, text: &'a str) -> Option<Headings<'a, N>> {
        let top = content(text).next()?.0;
        let comment = (1..top).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).last();
        let comment = comment.filter(|(_, line)| line.starts_with('#') && line.len() < LONGEST_ROW);
        let mut lines: Vec<_> = comment.into_iter().chain(content(text).take(MOST_ABOVE)).collect();
        if content(text).nth(1).is_none() {
            // Headings with no rows.
            lines.push((top + 1, ""));
        }
        let candidates = (1..lines.len()).filter_map(|at| {
            let (number, line) = lines[at - 1];
            let rows: Vec<_> = lines[at..].iter().take(SAMPLE).map(|&(_, row)| row).collect();
            let layouts = [b'\t', b',', b';', b'|']
                .map(Layout::Separated)
                .into_iter()
                .chain([Layout::OneColumn, Layout::Aligned]);
            let headings = layouts
                .filter_map(|layout| self.headings(number, line, layout))
                .filter(|headings| number >= top || headings.is_commented_over(rows[0]))
                .find(|headings| !headings.is_data(rows[0]) && !headings.is_title(&rows))?;
            let below = headings.first_cell(rows[0]);
            let is_heading = |word: &str| self.headings[0].contains(&&*key(word));
            (!is_heading(&below) && !below.split([',', ';', '\t', '|']).any(is_heading))
                .then(|| (!is_value(&below), headings))
        });
        candidates.min_by_key(|(doubtful, _)| *doubtful).map(|(_, headings)| headings)
    }

    fn headings<'a>(
        &self,
        number: usize,
        line: &'a str,
        layout: Layout,
    ) -> Option<Headings<'a, N>> {
        let (starts, cells) = match layout {
            Layout::Aligned if line.len() > WIDEST_ALIGNED => return None,
            Layout::Aligned => self.phrases(line).into_iter().unzip(),
            _ => (Vec::new(), split(line, layout)),
        };
        let keys: Vec<_> = cells.iter().map(|cell| key(cell)).collect();
        let places = self.headings.map(|names| {
            let names =
                names.iter().filter(|name| layout != Layout::Aligned || !PLURALS.contains(name));
            let found = names.flat_map(|name| {
                keys.iter().enumerate().filter(move |(_, key)| key.as_str() == *name)
            });
            // `Hostname (BMC)` gives way to any plain heading.
            found.map(|(at, _)| at).min_by_key(|&at| cells[at].contains('('))
        });
        let fits = places[0].is_some()
            && places.iter().flatten().count() >= self.needed
            && (cells.len() > 1 || layout == Layout::OneColumn);
        fits.then_some(Headings { number, line, layout, cells, starts, places, has_margin: false })
    }

    /// A line's words and where each starts, with a known heading of two words as one.
    fn phrases(&self, line: &str) -> Vec<(usize, String)> {
        let is_known = |text: &str| self.headings.iter().any(|names| names.contains(&&*key(text)));
        let mut phrases = Vec::<(usize, String)>::new();
        for (start, word) in words(line) {
            match phrases.last_mut() {
                Some((from, last))
                    if *from + last.len() + 1 == start
                        && !last.contains('(')
                        && [last.as_str(), word].iter().all(|part| !key(part).is_empty())
                        && is_known(&format!("{last} {word}")) =>
                {
                    *last = format!("{last} {word}");
                }
                _ => phrases.push((start, clean(word))),
            }
        }
        phrases
    }
}

impl<'a, const N: usize> Headings<'a, N> {
    /// For a table whose headings repeat or go in pairs, and are too many for a title to hold.
    /// `arrange` gets each candidate's [`key`]s, and places the columns. If no candidate fits, its first
    /// error is returned.
    pub fn arranged(
        text: &'a str,
        arrange: impl Fn(&[String]) -> Result<Option<[Option<usize>; N]>>,
    ) -> Result<Option<Self>> {
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let layouts = [b'\t', b',', b';', b'|'].map(Layout::Separated);
        let first = content(text).nth(MOST_ABOVE).map_or(usize::MAX, |(number, _)| number);
        let lines = lines.take_while(|&(number, _)| number < first).take(MOST_ABOVE.pow(2));
        let mut first_error = None;
        for (number, line) in lines.filter(|(_, line)| line.len() <= LONGEST_ROW) {
            let is_prose = is_noise(line) || line.len() > WIDEST_ALIGNED;
            for layout in layouts.into_iter().chain((!is_prose).then_some(Layout::Aligned)) {
                let cells = split(line, layout);
                match arrange(&cells.iter().map(|cell| key(cell)).collect::<Vec<_>>()) {
                    Ok(Some(places)) => {
                        let starts = words(line).iter().map(|word| word.0).collect();
                        let has_margin = true;
                        return Ok(Some(Self {
                            number,
                            line,
                            layout,
                            cells,
                            starts,
                            places,
                            has_margin,
                        }));
                    }
                    Err(error) if layout != Layout::Aligned => {
                        first_error.get_or_insert(error.context(format!("line {number}")));
                    }
                    _ => {}
                }
            }
        }
        first_error.map_or(Ok(None), Err)
    }

    /// The [`key`] of a column's heading, or `""` if the table lacks that column.
    pub fn key(&self, column: usize) -> String {
        self.places[column].map(|at| key(&self.cells[at])).unwrap_or_default()
    }

    /// Gives each row's line and cells to `take`, with `""` for what is absent.
    pub fn read(
        &self,
        text: &str,
        mut take: impl FnMut(usize, [&str; N]) -> Result<()>,
    ) -> Result<()> {
        let mut lines = (1..).zip(text.split_inclusive('\n')).skip(self.number);
        let mut row = Row::new(self.layout);
        while let Some((number, line)) = lines.next() {
            let trimmed = line.trim();
            if is_noise(line) || is_rule(trimmed) || trimmed == self.line.trim() {
                ensure!(
                    !self.is_numbered_row(line),
                    "line {number}: {:?} could be a row or a comment; remove the #, or put a space after it",
                    excerpt(trimmed)
                );
                continue;
            }
            let mut read = || {
                match self.layout {
                    Layout::Aligned => row.set(self.aligned(line.trim_end())?),
                    _ => row.read(line, &mut lines)?,
                }
                let headings = self.cells.len();
                ensure!(
                    row.len() > 1 || headings == 1 || !has_several_cells(trimmed),
                    "{:?} has other separators than the headings on line {}",
                    excerpt(trimmed),
                    self.number
                );
                if let Some(last) = (headings..row.len()).rfind(|&at| !row.cell(at).is_empty()) {
                    ensure!(
                        self.has_margin,
                        "it has {} cells under {headings} headings; head every column, and put quotes around a cell that holds a separator",
                        last + 1
                    );
                }
                let cell =
                    |place: Option<usize>| place.map(|at| row.cell(at)).filter(|cell| *cell != "-");
                take(number, self.places.map(|place| cell(place).unwrap_or_default()))
            };
            read().with_context(|| format!("line {number}"))?;
        }
        Ok(())
    }

    /// A row of data can hold a heading's word.
    fn is_data(&self, next: &str) -> bool {
        self.cells.iter().zip(&split(next, self.layout)).any(|(own, under)| alike(own, under))
    }

    /// One known word in what reads as prose, over names that go on in the other columns.
    fn is_title(&self, rows: &[&str]) -> bool {
        let heading = self.places[0].map_or("", |at| self.cells[at].as_str());
        let is_prose = match self.layout {
            Layout::Aligned => {
                let lined_up = words(rows[0]).iter().all(|word| self.starts.contains(&word.0));
                heading != "NODELIST" && !(self.line.contains("  ") && lined_up)
            }
            Layout::Separated(_) => self.line.contains(", ") || PLURALS.contains(&&*key(heading)),
            Layout::OneColumn => false,
        };
        is_prose && self.places.iter().flatten().count() == 1 && {
            let names: Vec<_> = rows.iter().map(|row| self.first_cell(row)).collect();
            let mut cells = rows.iter().flat_map(|row| split(row, self.layout));
            cells.any(|cell| !names.contains(&cell) && names.iter().any(|name| alike(name, &cell)))
        }
    }

    /// Exports put `#` before their headings, but a list's comment can have a heading's word too.
    fn is_commented_over(&self, next: &str) -> bool {
        let separated = match self.layout {
            Layout::Separated(b'\t') => self.cells[0] == "#",
            layout => matches!(layout, Layout::Separated(_)),
        };
        let plural = self.places[0].is_some_and(|at| PLURALS.contains(&&*key(&self.cells[at])));
        separated && !plural && split(next, self.layout).len() == self.cells.len()
    }

    /// `#1,gpu01` is how people number rows, and also how they take one out.
    fn is_numbered_row(&self, line: &str) -> bool {
        let rest = line.strip_prefix('#').unwrap_or_default();
        rest.starts_with(|first: char| first.is_ascii_digit())
            && self.places[0] != Some(0)
            && is_value(&self.first_cell(line))
    }

    fn first_cell(&self, line: &str) -> String {
        let cells = match self.layout {
            Layout::Aligned => self.aligned(line).unwrap_or_default(),
            layout => split(line, layout),
        };
        self.places[0].and_then(|at| cells.into_iter().nth(at)).unwrap_or_default()
    }

    fn check(&self, text: &str) -> Result<()> {
        for &at in self.places.iter().flatten() {
            let form = |cell: &str| (key(cell), cell.contains('('));
            let twice = self.cells[at + 1..].iter().any(|cell| form(cell) == form(&self.cells[at]));
            ensure!(!twice, "line {}: two columns are headed {:?}", self.number, self.cells[at]);
        }
        let mut above = content(text).take_while(|(number, _)| *number < self.number);
        let below = content(text).find(|(number, _)| *number > self.number);
        let first = below.map(|(_, line)| self.first_cell(line)).unwrap_or_default();
        // A title such as `GB200 NVL72` has digits too.
        let is_name = |cell: String| {
            is_value(&cell)
                && (!cell.starts_with(char::is_uppercase) || shape(&cell) == shape(&first))
        };
        if let Some((number, line)) = above.find(|(_, line)| is_name(self.first_cell(line))) {
            bail!(
                "line {number}: {:?} stands above the headings; move it below them, or put # before a title",
                excerpt(line)
            );
        }
        Ok(())
    }

    /// Where a cell is empty or holds spaces, a wanted one must start under its heading.
    fn aligned(&self, line: &str) -> Result<Vec<String>> {
        ensure!(line.len() <= LONGEST_ROW, "it is over the limit of 1 MiB for a row");
        let (found, over) = (words(line), &self.starts);
        if found.len() == over.len() {
            return Ok(found.into_iter().map(|(_, word)| clean(word)).collect());
        }
        let is_astray = |&(from, word): &(usize, &str)| is_value(word) && !over.contains(&from);
        let mut cells = vec![String::new(); over.len()];
        for &at in self.places.iter().flatten() {
            let start = over[at];
            cells[at] = match found.iter().find(|(from, word)| from + word.len() > start) {
                Some(&(from, _)) if from == start && at + 1 == over.len() => clean(&line[from..]),
                Some(&(from, word)) if from == start || at == 0 => clean(word),
                Some(&(from, _)) if over.get(at + 1) == Some(&from) => continue,
                None if found.len() < over.len() && !found.last().is_some_and(is_astray) => {
                    continue;
                }
                _ => bail!(
                    "{:?} does not line up with the headings on line {}; if they are a title, put # before it",
                    excerpt(line),
                    self.number
                ),
            };
        }
        Ok(cells)
    }
}

fn content(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines =
        (1..).zip(text.lines()).filter(|(_, line)| !is_noise(line) && !is_rule(line.trim()));
    lines.map(|(number, line)| (number, &line[..line.floor_char_boundary(LONGEST_ROW)]))
}

/// Whether a cell holds nothing but the likes of `gpu[01-04]` or `0x2c9`, which no title does.
fn is_value(cell: &str) -> bool {
    let named =
        |word: &str| has_digit(word) && word.contains(char::is_alphabetic) && !word.contains(':');
    !cell.is_empty() && cell.split_whitespace().all(named)
}

/// Two names of one series.
fn alike(one: &str, other: &str) -> bool {
    is_value(one) && one != other && shape(one) == shape(other)
}

/// Whether what was read as a single cell is a row with other separators, and no note or hostlist.
fn has_several_cells(line: &str) -> bool {
    let values = line.split([',', ';', '\t', ' ']).filter(|word| is_value(word)).count();
    !line.contains(['"', '[']) && values + usize::from(line.contains([',', ';', '\t'])) > 1
}

/// What the names of one series share: `gpu#-#` for `gpu01-7` and `gpu[02-03]-1`.
pub(super) fn shape(name: &str) -> String {
    let (mut shape, mut inside) = (String::new(), false);
    for letter in name.chars() {
        inside |= letter == '[';
        match inside || letter.is_ascii_digit() {
            true if shape.ends_with('#') => {}
            true => shape.push('#'),
            false => shape.push(letter.to_ascii_lowercase()),
        }
        inside &= letter != ']';
    }
    shape
}
