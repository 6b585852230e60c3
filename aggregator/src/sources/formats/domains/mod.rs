//! Each node's NVLink domain: nvidia-smi's answers as pdsh, clush or dshbak print them, or a table.

mod answers;

use std::{
    collections::{BTreeMap, HashMap},
    io::Read,
    sync::LazyLock,
};

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use topofleet_common::{
    ClusterUuid, NodeName,
    text::{self, Limit, excerpt},
};
use topofleet_topology::{SourceData, Tray, hostlist};

use self::answers::{Answer, Answers, Tally};
use super::{
    nodes::no_typed_range,
    saved::{self, has_digit},
    sheet::Sheet,
    table::{self, Columns, NODE},
};

const CLUSTER: &[&str] = &[
    "fabricclusteruuid",
    "clusteruuid",
    "nvlinkclusteruuid",
    "domainuuid",
    "fabricuuid",
    "uuid",
    "cluster",
    "domain",
    "nvlinkdomain",
];
const CLIQUE: &[&str] =
    &["fabriccliqueid", "cliqueid", "nvlinkcliqueid", "clique", "gpuclique", "nvidiacomgpuclique"];
const COLUMNS: Columns<3> = Columns { headings: [NODE, CLUSTER, CLIQUE], needed: 2 };

/// Text that was meant as an answer, however it is mistyped or cut: the likeness of a UUID (but not
/// a GPU's own), its start alone, or one word and a number. Any other text is a complaint.
static ANSWER: LazyLock<Regex> = LazyLock::new(|| {
    let uuid = r"(^|[^-0-9a-z])([0-9a-z]{7,9}-[0-9a-z]{3,5}-[0-9a-z]{3,5}-|[0-9a-f]{32})";
    let others = r"^[-0-9a-f]*[0-9][-0-9a-f]*$|^[-0-9a-z]*, *[0-9]+$";
    Regex::new(&format!("(?i){uuid}|{others}")).expect("a fixed pattern")
});

/// A UUID with spaces or other marks in it, which is still nearly all hex digits.
fn is_mostly_hex(text: &str) -> bool {
    let hex = text.bytes().filter(u8::is_ascii_hexdigit).count();
    hex >= 24 && text.bytes().filter(u8::is_ascii_alphanumeric).count() <= hex + 2
}

const SEPARATORS: [char; 5] = [',', ';', ' ', '\t', '|'];
/// nvidia-smi has fewer to ask for.
const MOST_FIELDS: usize = 256;
/// In all distinct hostlists: each node of the largest cluster sixteen times.
const MOST_NAMES: usize = 4 * hostlist::MAX_NAMES;

/// One tray for each node that is named, also if it only failed to answer.
pub fn domains(input: impl Read + Send) -> Result<SourceData> {
    let sheet = Sheet::read(input, Limit::ANSWERS, &COLUMNS)?;
    sheet.within(read(&sheet.text))
}

fn read(text: &str) -> Result<SourceData> {
    let mut reader = Reader::default();
    // In nvidia-smi's own heading, `name` is the GPU's model.
    let names_gpus = saved::lines(text).take(table::MOST_ABOVE).any(|(_, line)| {
        line.contains(", fabric.") && line.split([',', ':']).any(|field| field.trim() == "name")
    });
    if names_gpus || !reader.table(text)? {
        reader.list(&text::plain(text))?;
    }
    no_typed_range(reader.written.iter().map(|(line, list)| (*line, list.as_str())))?;
    reader.tally.check(!text.ends_with('\n'))?;
    let mut by_node = BTreeMap::<NodeName, Answers>::new();
    for (nodes, answers) in reader.lists {
        nodes.into_iter().for_each(|node| by_node.entry(node).or_default().merge(&answers));
    }
    if !by_node.values().any(Answers::has_answered) {
        let Some((number, line)) = saved::lines(text).next() else { bail!("it is empty") };
        bail!("no node has a cluster UUID and a clique; line {number} is {:?}", excerpt(line));
    }
    ensure!(
        !by_node.values().filter(|answers| answers.has_answered()).all(|answers| answers.several),
        "every node is in several domains; is the number after the UUID a GPU's index, and not its clique?"
    );
    // `ssh:` and `Warning:` look like a node's prefix.
    by_node.retain(|node, answers| answers.has_answered() || has_digit(node.as_str()));
    let tray = |(node, answers): (NodeName, Answers)| {
        let answer = answers.verdict().with_context(|| node.to_string())?;
        Ok(Tray { location: None, node: Some(node), answer, sub_domain: None })
    };
    Ok(SourceData {
        trays: by_node.into_iter().map(tray).collect::<Result<_>>()?,
        ..SourceData::default()
    })
}

#[derive(Default)]
struct Reader {
    /// Each hostlist is expanded once, however many lines it has.
    lists: Vec<(Vec<NodeName>, Answers)>,
    index: HashMap<String, usize>,
    /// Each hostlist, and the line that it is first on.
    written: Vec<(usize, String)>,
    names: usize,
    /// The first line of a table without headings.
    first_row: Option<usize>,
    tally: Tally,
    /// From nvidia-smi's own heading: how many fields it prints, and which are the two.
    fields: Option<(usize, usize, usize)>,
}

impl Reader {
    fn add(&mut self, number: usize, list: &str, answer: Answer) -> Result<()> {
        let at = match self.index.get(list) {
            Some(&at) => at,
            None => {
                ensure!(
                    !list.contains(".."),
                    "write a range in brackets, as in gpu[01-08], and not {:?}",
                    excerpt(list)
                );
                let nodes = hostlist::expand(list)?;
                self.written.push((number, list.into()));
                self.names += nodes.len();
                ensure!(self.names <= MOST_NAMES, "it is over the limit of {MOST_NAMES} names");
                self.lists.push((nodes, Answers::default()));
                *self.index.entry(list.into()).or_insert(self.lists.len() - 1)
            }
        };
        let (nodes, answers) = &mut self.lists[at];
        self.tally.count(number, answer, at, nodes.len());
        answers.add(answer);
        Ok(())
    }

    /// False if `text` has no headings.
    fn table(&mut self, text: &str) -> Result<bool> {
        let (mut blanks, mut first_blank, mut typed) = (0, 0, false);
        let headings = COLUMNS.read(text, |number, [list, cluster, clique]| {
            if [list, cluster, clique] == [""; 3] {
                return Ok(());
            }
            ensure!(is_list(list), "{:?} names no node", excerpt(list));
            let answer = pair(cluster, clique)?;
            typed |= !cluster.is_empty() && !clique.is_empty();
            if matches!(answer, Answer::Nothing) {
                first_blank = if blanks == 0 { number } else { first_blank };
                blanks += 1;
            }
            self.add(number, list, answer)
        })?;
        ensure!(
            !(typed && self.tally.lone_domains().is_some_and(|domains| blanks > domains)),
            "line {first_blank}: it has no UUID, and each UUID is on one node's row only; fill merged or empty cells, with N/A for no domain"
        );
        Ok(headings > 0)
    }

    fn list(&mut self, text: &str) -> Result<()> {
        let is_rule = |line: &str| line.len() >= 8 && line.bytes().all(|byte| byte == b'-');
        let (mut lines, mut block) = (saved::lines(text), None);
        while let Some((number, line)) = lines.next() {
            let read = if !is_rule(line) {
                self.line(number, line, block)
            } else if let mut ahead = lines.clone()
                && let (Some((_, heading)), Some((_, rule))) = (ahead.next(), ahead.next())
                && is_rule(rule)
                && !is_rule(heading)
            {
                // dshbak and clush -b put the nodes between two rules, above their common answer.
                lines = ahead;
                block = heading.split(" (").next().filter(|list| !is_tool(list));
                block.map_or(Ok(()), |list| self.add(number, list, Answer::Nothing))
            } else {
                Ok(())
            };
            read.with_context(|| format!("line {number}"))?;
        }
        if let Some(line) = self.first_row
            && self.tally.lone_domains().is_some_and(|domains| domains > 2 * self.tally.clusters())
        {
            bail!(
                "line {line}: each node has another number after the UUID; if that is its clique and not its slot, add the headings node, uuid and clique"
            );
        }
        Ok(())
    }

    fn line(&mut self, number: usize, line: &str, block: Option<&str>) -> Result<()> {
        let line = line.split_once(" # ").map_or(line, |(start, _)| start.trim_end());
        let (head, rest) = line.split_once(':').unwrap_or_default();
        if is_tool(head) {
            let about = rest.split_once(':').filter(|(list, _)| is_list(list.trim()));
            return about.map_or(Ok(()), |(list, complaint)| {
                self.add(number, list.trim(), Answer::Complaint(complaint.trim()))
            });
        }
        let head = head.trim_start_matches('"').trim_end();
        // Under a heading, nvidia-smi's own `Key : value` lines have no prefix.
        let prefixed = (self.index.contains_key(head) || is_list(head) && field(head).is_none())
            && (block.is_none() || !line.contains(" : ") && ANSWER.is_match(rest));
        // The three columns in their usual order need no headings.
        let row = || {
            let (mut quoted, mut inside) = (false, false);
            let (list, rest) = line.split_once(|letter: char| {
                quoted ^= letter == '"';
                inside = letter == '[' || inside && letter != ']';
                !quoted && !inside && SEPARATORS.contains(&letter)
            })?;
            let list = list.trim_matches('"');
            (is_list(list) && (ANSWER.is_match(rest) || cells(rest).any(is_absent)))
                .then_some((list, rest))
        };
        let found = prefixed.then_some((head, rest)).or(block.map(|list| (list, line)));
        let Some((list, text)) = found.or_else(row) else {
            bail!(
                "{:?} is not of the form \"node: cluster-uuid, clique\"; a table needs the headings node, uuid and clique",
                excerpt(line)
            );
        };
        self.first_row = self.first_row.or(found.is_none().then_some(number));
        let answer = self.parse_answer(text.trim())?;
        self.add(number, list, answer)
    }

    /// What follows a node's name.
    fn parse_answer<'a>(&mut self, text: &'a str) -> Result<Answer<'a>> {
        // Nearly every line is this, and needs no search.
        if let (None, Some((cluster, clique))) = (self.fields, text.split_once(", "))
            && let (Ok(cluster), Ok(clique)) = (cluster.parse(), clique.parse())
        {
            return Ok(Answer::Domain(cluster, clique));
        }
        if let Some((name, value)) = text.split_once(':')
            && let (Some(field), value) = (field(name), value.trim())
        {
            return Ok(match field {
                _ if is_absent(value) => Answer::NotAvailable,
                Field::Cluster => Answer::Cluster(uuid(value)?),
                Field::Clique => Answer::Clique(clique(value)?),
            });
        }
        // The rest of `nvidia-smi -q`.
        let mostly_hex = is_mostly_hex(text);
        if text.contains(" : ") && !mostly_hex {
            return Ok(Answer::Nothing);
        }
        let fields: Vec<_> = text.split(',').map(str::trim).take(MOST_FIELDS).collect();
        if !mostly_hex && !ANSWER.is_match(text) {
            let place = |wanted| fields.iter().position(|name| field(name) == Some(wanted));
            return Ok(match (place(Field::Cluster), place(Field::Clique)) {
                (Some(cluster), Some(clique)) => {
                    self.fields = Some((fields.len(), cluster, clique));
                    Answer::Nothing
                }
                (Some(_), None) if fields.len() > 1 => {
                    bail!("nvidia-smi was not asked for fabric.cliqueId")
                }
                _ if fields.iter().any(|field| is_absent(field)) => Answer::NotAvailable,
                _ => Answer::Complaint(text),
            });
        }
        let mut cells = cells(text);
        match (self.fields, [cells.next(), cells.next(), cells.next()]) {
            (Some((count, cluster, clique)), _) if count == fields.len() => {
                pair(fields[cluster], fields[clique])
            }
            (_, [Some(cluster), clique, None])
                if !cluster.bytes().all(|byte| byte.is_ascii_digit()) =>
            {
                pair(cluster, clique.unwrap_or(""))
            }
            _ if fields.len() == 2 && is_absent(fields[1]) => Ok(Answer::NotAvailable),
            _ if text.split_once(": ").is_some_and(|(_, answer)| is_mostly_hex(answer)) => bail!(
                "only one node or hostlist may stand before the answer; remove any time stamp or other prefix, and put commas between names"
            ),
            _ => bail!(
                "{:?} is not \"cluster-uuid, clique\"; give just those two, or keep the headings",
                excerpt(text)
            ),
        }
    }
}

fn is_tool(name: &str) -> bool {
    name == "clush" || name.starts_with("pdsh@")
}

/// Hostlists with commas between them. `srun --label` gives task numbers, and a logger the time.
fn is_list(text: &str) -> bool {
    let in_name = |letter: char| letter.is_ascii_alphanumeric() || "-_.[]".contains(letter);
    let is_name = |part: &str| !part.is_empty() && part.trim().chars().all(in_name);
    text.split(',').all(is_name)
        && text.contains(char::is_alphabetic)
        && !is_absent(text)
        && text.parse::<ClusterUuid>().is_err()
}

fn cells(text: &str) -> impl Iterator<Item = &str> {
    text.split(SEPARATORS)
        .map(|cell| cell.trim_matches(['"', '\'']))
        .filter(|cell| !cell.is_empty())
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Cluster,
    Clique,
}

/// nvidia-smi's names for the two, in its heading and with `-q`.
fn field(name: &str) -> Option<Field> {
    match table::key(name).trim_start_matches("fabric") {
        "clusteruuid" => Some(Field::Cluster),
        "cliqueid" => Some(Field::Clique),
        _ => None,
    }
}

/// nvidia-smi puts any failure in brackets.
fn is_absent(cell: &str) -> bool {
    let bracketed = cell.starts_with('[') && cell.ends_with(']') && !has_digit(cell);
    bracketed || ["N/A", "#N/A", "<none>"].iter().any(|word| word.eq_ignore_ascii_case(cell))
}

fn uuid(cell: &str) -> Result<ClusterUuid> {
    let parsed = cell.trim_matches(['{', '}']).parse().ok();
    parsed.with_context(|| format!("{:?} is not a whole cluster UUID", excerpt(cell)))
}

fn clique(cell: &str) -> Result<u32> {
    let parsed = cell.strip_suffix(".0").unwrap_or(cell).parse().ok();
    parsed.with_context(|| {
        format!(
            "{:?} is not a clique; write one whole number, without a thousands separator",
            excerpt(cell)
        )
    })
}

/// The two values, or in either's place the `UUID.CLIQUE` of a Kubernetes label.
fn pair(cluster: &str, number: &str) -> Result<Answer<'static>> {
    let (cluster, number) = match (cluster, number) {
        ("", "") => return Ok(Answer::Nothing),
        _ if is_absent(cluster) || is_absent(number) => return Ok(Answer::NotAvailable),
        (label, "") | ("", label) => label.split_once('.').unwrap_or((cluster, number)),
        both => both,
    };
    ensure!(!cluster.is_empty(), "the clique has no cluster UUID; is that column headed \"uuid\"?");
    let cluster = uuid(cluster)?;
    ensure!(!number.is_empty(), "the cluster UUID has no clique");
    Ok(Answer::Domain(cluster, clique(number)?))
}
