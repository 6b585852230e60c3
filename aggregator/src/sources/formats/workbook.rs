//! A workbook's sheets as text, so that they are read as any other table is.

use std::io::{BufReader, Cursor};

use anyhow::{Context, Result, bail, ensure};
use calamine::{Data, Reader, SheetType, SheetVisible, Sheets, Xls, XlsError, XlsOptions};
use topofleet_common::text::Limit;

use super::ods;

/// What stands for a cell that holds a date.
pub(super) const DATE: &str = "(a date)";

/// The readers of .xls and .ods keep every cell up to a sheet's farthest filled one, in 32 bytes
/// or more. This is 262,144 rows of 16 columns.
const MOST_CELLS: usize = 1 << 22;
const TOO_WIDE: &str = "its sheets span over the limit of 4,194,304 cells; delete any stray cell far \
     below or beside a table, or save it as .xlsx";

/// Each visible sheet's name, and its rows as tab-separated lines. `None` for any other file.
pub(super) fn sheets(bytes: &[u8]) -> Result<Option<Vec<(String, String)>>> {
    // Spares a text, which has no NUL, the search for an archive in it.
    if !bytes.iter().take(32).any(|&byte| byte == 0) {
        return Ok(None);
    }
    if let Ok(mut archive) = zip::ZipArchive::new(Cursor::new(bytes)) {
        // XML takes several times the bytes of the same table as text.
        Limit::ANSWERS.check(archive.decompressed_size().unwrap_or(0).try_into()?)?;
        if let Ok(content) = archive.by_name("content.xml") {
            ensure!(
                ods::fits(BufReader::new(content), MOST_CELLS)
                    .context("it is a damaged workbook")?,
                TOO_WIDE
            );
        }
    }
    let mut options = XlsOptions::default();
    options.max_cells = MOST_CELLS;
    let book = match Xls::new_with_options(Cursor::new(bytes), options) {
        Ok(book) => Ok(Sheets::Xls(book)),
        Err(XlsError::CellLimitExceeded { .. }) => bail!(TOO_WIDE),
        Err(_) => calamine::open_workbook_auto_from_rs(Cursor::new(bytes)),
    };
    let Ok(mut book) = book else {
        ensure!(
            !bytes.starts_with(b"PK") && !bytes.starts_with(b"\xd0\xcf"),
            "it is a damaged or encrypted workbook, or another kind of document or archive"
        );
        return Ok(None);
    };
    let shown = book.sheets_metadata().iter().filter(|sheet| {
        sheet.visible == SheetVisible::Visible && sheet.typ == SheetType::WorkSheet
    });
    let mut all = Vec::new();
    let mut earlier = 0;
    for name in shown.map(|sheet| sheet.name.clone()).collect::<Vec<_>>() {
        let mut sheet = Sheet { earlier, ..Sheet::default() };
        sheet.fill(&mut book, &name).with_context(|| format!("sheet {name:?}"))?;
        earlier += sheet.text.len() as u64;
        if !sheet.text.is_empty() {
            all.push((name, sheet.text + "\n"));
        }
    }
    Ok(Some(all))
}

#[derive(Default)]
struct Sheet {
    text: String,
    row: u32,
    column: u32,
    /// The bytes of the sheets before it.
    earlier: u64,
}

impl Sheet {
    fn fill(&mut self, book: &mut Sheets<Cursor<&[u8]>>, name: &str) -> Result<()> {
        // A range would take memory for every cell up to one stray cell far away.
        if let Sheets::Xlsx(book) = book {
            let mut cells = book.worksheet_cells_reader(name)?;
            while let Some(cell) = cells.next_cell()? {
                self.put(cell.get_position(), &cell.get_value().clone().into())?;
            }
            return Ok(());
        }
        if let Sheets::Xlsb(book) = book {
            let mut cells = book.worksheet_cells_reader(name)?;
            while let Some(cell) = cells.next_cell()? {
                self.put(cell.get_position(), &cell.get_value().clone().into())?;
            }
            return Ok(());
        }
        let range = book.worksheet_range(name)?;
        let (top, left) = range.start().unwrap_or_default();
        let mut cells = range.used_cells();
        cells.try_for_each(|(row, column, value)| {
            self.put((top + row as u32, left + column as u32), value)
        })
    }

    fn put(&mut self, (row, column): (u32, u32), value: &Data) -> Result<()> {
        let value = match value {
            // A spreadsheet keeps 15 digits, so a longer number must not pass for a GUID.
            Data::Float(number) if number.abs() >= 1e15 => format!("{number:E}"),
            // What was typed is lost, and the day's number must not pass for it.
            Data::DateTime(_) | Data::DateTimeIso(_) => DATE.into(),
            other => other.to_string().replace(char::is_control, " "),
        };
        if value.is_empty() {
            return Ok(());
        }
        let down = row.checked_sub(self.row).context("its rows are out of order")?;
        let across = column
            .checked_sub(if down > 0 { 0 } else { self.column })
            .context("its cells are out of order")?;
        Limit::TABLE
            .check(self.earlier + self.text.len() as u64 + u64::from(down) + u64::from(across))?;
        self.text += &"\n".repeat(down as usize);
        self.text += &"\t".repeat(across as usize);
        // So that a comma is not taken for a separator, nor `#` or `#1` for a comment.
        let numbers = value.trim_end_matches(|last: char| last.is_ascii_digit()) == "#";
        match numbers && column == 0 || value.contains(['"', ',', ';', '|']) {
            true => self.text += &format!("\"{}\"", value.replace('"', "\"\"")),
            false => self.text += &value,
        }
        (self.row, self.column) = (row, column);
        Ok(())
    }
}
