//! Measures an .ods before it is opened. A few bytes of its XML can stand for millions of cells.

use std::io::BufRead;

use anyhow::Result;
use quick_xml::events::{BytesStart, Event};
use topofleet_common::text::Limit;

/// Whether it is within `most_cells` once its repeated rows and cells are spelt out.
pub(super) fn fits(content: impl BufRead, most_cells: usize) -> Result<bool> {
    let repeats = |tag: &BytesStart, name: &str| -> Result<usize> {
        Ok(tag.try_get_attribute(name)?.map_or(Ok(1), |count| count.value.parse())?)
    };
    let mut xml = quick_xml::Reader::from_reader(content);
    xml.config_mut().expand_empty_elements = true;
    let (mut buffer, mut inner) = (Vec::new(), Vec::new());
    let (mut earlier, mut span, mut text) = (0_usize, 0_usize, 0_usize);
    let (mut row, mut rows, mut column, mut width) = (0_usize, 1, 0_usize, 0);
    while earlier.saturating_add(span) <= most_cells {
        buffer.clear();
        let tag = match xml.read_event_into(&mut buffer)? {
            Event::Start(tag) => tag,
            Event::Eof => return Ok(true),
            _ => continue,
        };
        match tag.name().0 {
            "table:table" => (earlier, span, row, width) = (earlier + span, 0, 0, 0),
            "table:table-row" => {
                rows = repeats(&tag, "table:number-rows-repeated")?;
                (row, column) = (row.saturating_add(rows), 0);
            }
            "table:table-cell" | "table:covered-table-cell" => {
                let columns = repeats(&tag, "table:number-columns-repeated")?;
                column = column.saturating_add(columns);
                let has_value = |key: &str| key.starts_with("office:") || key == "table:formula";
                if tag.attributes().flatten().any(|attribute| has_value(attribute.key.0)) {
                    let within = xml.read_to_end_into(tag.name(), &mut inner)?;
                    let bytes = tag.len() + (within.end - within.start) as usize;
                    text = text.saturating_add(bytes.saturating_mul(rows).saturating_mul(columns));
                    width = width.max(column);
                    span = row.saturating_mul(width);
                    Limit::ANSWERS.check(text as u64)?;
                }
            }
            _ => {}
        }
    }
    Ok(false)
}
