//! The tree as nested boxes, with a square for each node. No script, and nothing to fetch.

use std::fmt::{self, Write};

use foldhash::HashMap;
use topofleet_common::NodeName;

use super::{Run, colour, runs, tint, visible, worst_findings};
use crate::{
    model::{Finding, Severity, Topology, UNPLACED},
    wording::counted,
};

/// The side of a node's square and the gap after it, in pixels like the others.
const CELL: usize = 16;
const PAD: usize = 8;
const TITLE: usize = 18;
const HEADER: usize = 56;
/// The width of a character of the monospace font.
const LETTER: usize = 7;

pub fn svg(topology: &Topology, findings: &[Finding]) -> String {
    let picture = Picture { topology, findings: findings.len(), worst: worst_findings(findings) };
    fmt::from_fn(|out| picture.write(out)).to_string()
}

struct Picture<'a> {
    topology: &'a Topology,
    /// Those about switches colour no node, so the title counts them all.
    findings: usize,
    worst: HashMap<&'a NodeName, &'a Finding>,
}

/// A rectangle whose place is relative to its parent's corner.
struct Frame<'a> {
    x: usize,
    y: usize,
    width: usize,
    height: usize,
    content: Content<'a>,
}

enum Content<'a> {
    Group { name: &'a str, leaf: bool, parts: Vec<Frame<'a>> },
    Nodes { run: Run<'a>, columns: usize },
}

/// Sets frames in rows that make a landscape shape, and returns the size of the whole.
fn pack(frames: &mut [Frame<'_>], top: usize) -> (usize, usize) {
    let area: usize = frames.iter().map(|frame| (frame.width + PAD) * (frame.height + PAD)).sum();
    let limit = (area * 2).isqrt();
    let (mut x, mut y, mut right, mut bottom) = (PAD, top, PAD, top);
    for frame in frames {
        if x > PAD && x + frame.width / 2 > limit {
            (x, y) = (PAD, bottom);
        }
        (frame.x, frame.y) = (x, y);
        x += frame.width + PAD;
        (right, bottom) = (right.max(x), bottom.max(y + frame.height + PAD));
    }
    (right, bottom)
}

impl<'a> Picture<'a> {
    fn run_frame(run: Run<'a>) -> Frame<'a> {
        let count = run.nodes.len();
        // Nine columns show an NVL72 rack as two rows, and eight suit the powers of two.
        let columns = if count.is_multiple_of(8) { 8 } else { 9 }.max((count * 2).isqrt());
        let (label_width, label_height) =
            run.block.map_or((0, 0), |(_, block)| (block.name.len() * LETTER, CELL));
        let width = (columns * CELL).max(label_width) + 6;
        let height = count.div_ceil(columns) * CELL + label_height + 6;
        Frame { x: 0, y: 0, width, height, content: Content::Nodes { run, columns } }
    }

    fn group_frame(&self, index: usize) -> Frame<'a> {
        let group = &self.topology.groups[index];
        let mut parts: Vec<_> = (group.children.iter().map(|&child| self.group_frame(child)))
            .chain(runs(self.topology, group).into_iter().map(Self::run_frame))
            .collect();
        let (width, height) = pack(&mut parts, TITLE + 4);
        let content = Content::Group { name: &group.name, leaf: group.children.is_empty(), parts };
        Frame { x: 0, y: 0, width: width.max(group.name.len() * LETTER + 2 * PAD), height, content }
    }

    fn write(&self, out: &mut impl Write) -> fmt::Result {
        let Topology { groups, blocks, nodes, .. } = self.topology;
        let roots = (0..groups.len()).rev().filter(|&index| groups[index].parent.is_none());
        let mut frames: Vec<_> = roots.map(|index| self.group_frame(index)).collect();
        let (width, height) = pack(&mut frames, HEADER);
        let width = width.max(600);
        writeln!(
            out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" font-family=\"monospace\" font-size=\"11.5\" \
             fill=\"#1d2733\">\n<rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>"
        )?;
        let leaves =
            groups.iter().filter(|group| group.tier == 0 && group.name != UNPLACED).count();
        let domains = blocks.iter().filter(|block| block.domain.is_some()).count();
        let counts = [
            (nodes.len(), "node"),
            (leaves, "leaf group"),
            (domains, "NVLink domain"),
            (self.findings, "finding"),
        ];
        let title = counts.map(|(count, noun)| counted(count, noun)).join(", ");
        writeln!(out, "<text x=\"{PAD}\" y=\"20\" font-size=\"14\">{title}</text>")?;
        let severities = [Severity::Info, Severity::Warning, Severity::Critical].map(Some);
        for (at, severity) in [None].into_iter().chain(severities).enumerate() {
            let (x, fill) = (PAD + at * 90, colour(severity));
            let label = severity.map_or("ok".into(), |severity| severity.to_string());
            writeln!(out, "<rect x=\"{x}\" y=\"32\" width=\"12\" height=\"12\" fill=\"{fill}\"/>")?;
            writeln!(out, "<text x=\"{}\" y=\"42\">{label}</text>", x + 17)?;
        }
        frames.iter().try_for_each(|frame| self.frame(out, frame))?;
        out.write_str("</svg>\n")
    }

    fn frame(&self, out: &mut impl Write, frame: &Frame<'_>) -> fmt::Result {
        let Frame { x, y, width, height, content } = frame;
        writeln!(out, "<g transform=\"translate({x} {y})\">")?;
        let size = format!("width=\"{width}\" height=\"{height}\" rx=\"5\"");
        match content {
            Content::Group { name, leaf, parts } => {
                let fill = if *leaf { "\"#fff\"" } else { "\"#536b88\" fill-opacity=\".06\"" };
                writeln!(out, "<rect {size} fill={fill} stroke=\"#c9d1da\"/>")?;
                let name = escaped(name);
                writeln!(out, "<text x=\"{PAD}\" y=\"15\" font-weight=\"bold\">{name}</text>")?;
                parts.iter().try_for_each(|part| self.frame(out, part))?;
            }
            Content::Nodes { run, columns } => {
                if let Some((index, block)) = run.block {
                    let domain = block.domain.as_ref().map(ToString::to_string).unwrap_or_default();
                    let (fill, domain, name) =
                        (tint(index), escaped(&domain), escaped(&block.name));
                    write!(out, "<rect {size} fill=\"{fill}\">")?;
                    writeln!(out, "<title>NVLink domain {domain}</title></rect>")?;
                    writeln!(out, "<text x=\"4\" y=\"{}\">{name}</text>", height - 6)?;
                }
                for (at, node) in run.nodes.iter().enumerate() {
                    self.node(out, node, 4 + at % columns * CELL, 4 + at / columns * CELL)?;
                }
            }
        }
        out.write_str("</g>\n")
    }

    fn node(&self, out: &mut impl Write, node: &NodeName, x: usize, y: usize) -> fmt::Result {
        let finding = self.worst.get(node);
        let (side, fill) = (CELL - 2, colour(finding.map(|finding| finding.severity)));
        write!(out, "<rect x=\"{x}\" y=\"{y}\" width=\"{side}\" height=\"{side}\" rx=\"2\" ")?;
        write!(out, "fill=\"{fill}\"><title>{node}")?;
        if let Some(finding) = finding {
            write!(out, ": {}", escaped(&finding.message))?;
        }
        out.write_str("</title></rect>\n")
    }
}

/// For text between the tags of SVG or HTML. It is not enough for an attribute.
pub fn escaped(text: &str) -> String {
    let text: String = text.chars().map(visible).collect();
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
