//! The text that a table is read from: a file's, or that of one sheet of a workbook.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use topofleet_common::text::{self, Limit};

use super::{table::Columns, workbook};

pub(super) struct Sheet {
    pub text: String,
    pub name: Option<String>,
}

impl Sheet {
    /// A workbook's visible sheets that are not empty, or else the text.
    pub fn all(input: impl Read + Send, limit: Limit) -> Result<Vec<Self>> {
        let bytes = text::bytes_within(input, limit)?;
        Ok(match workbook::sheets(&bytes)? {
            Some(all) => {
                all.into_iter().map(|(name, text)| Self { text, name: Some(name) }).collect()
            }
            None => vec![Self { text: text::from_bytes(bytes)?, name: None }],
        })
    }

    pub fn names(sheets: &[Self]) -> String {
        let names = sheets.iter().filter_map(|sheet| sheet.name.as_ref());
        names.map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ")
    }

    /// The one that holds what is wanted.
    pub fn read<const N: usize>(
        input: impl Read + Send,
        limit: Limit,
        columns: &Columns<N>,
    ) -> Result<Self> {
        let mut sheets = Self::all(input, limit)?;
        if sheets.len() > 1 {
            let all = Self::names(&sheets);
            sheets.retain(|sheet| columns.are_in(&sheet.text));
            ensure!(!sheets.is_empty(), "none of its sheets ({all}) has the headings");
            ensure!(
                sheets.len() == 1,
                "the sheets {} all have such a table; keep one, or hide the others",
                Self::names(&sheets)
            );
        }
        sheets.pop().context("it is empty")
    }

    /// Names the sheet in an error.
    pub fn within<T>(&self, result: Result<T>) -> Result<T> {
        match &self.name {
            Some(name) => result.with_context(|| format!("sheet {name:?}")),
            None => result,
        }
    }
}
