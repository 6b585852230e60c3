//! Reads a TOML configuration, and words its mistakes in one line.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;

use crate::text::{self, Limit};

/// Reads the file that `--config` named, or else the default one, which may be absent.
pub fn load<T: DeserializeOwned + Default>(named: Option<&Path>, default: &Path) -> Result<T> {
    load_with(named, default, parse)
}

pub fn load_with<T: Default>(
    named: Option<&Path>,
    default: &Path,
    parse: impl FnOnce(&str, &str) -> Result<T>,
) -> Result<T> {
    if named.is_none() && matches!(default.try_exists(), Ok(false)) {
        return Ok(T::default());
    }
    read_with(named.unwrap_or(default), parse)
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    read_with(path, parse)
}

fn read_with<T>(path: &Path, parse: impl FnOnce(&str, &str) -> Result<T>) -> Result<T> {
    let text = text::read_file_within(path, Limit::CONFIGURATION)
        .with_context(|| format!("reading {}", path.display()))?;
    parse(&text, &path.display().to_string())
}

/// `origin` names the text in an error.
pub fn parse<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let message = error.message().trim().replace('\n', "; ");
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.map(|before| format!(", line {}", before.matches('\n').count() + 1));
        let cause = unknown_name(&message).unwrap_or_else(|| {
            match before.and_then(|before| before.rsplit('\n').next()?.split_once('=')) {
                Some((key, _)) => format!("`{}`: {message}", key.trim()),
                None if message == "duplicate key" => {
                    let key = error.span().and_then(|span| text.get(span)).unwrap_or_default();
                    format!("`{key}` is already given above; keep only one")
                }
                None => message,
            }
        });
        // A pasted quote or space looks just like a typed one.
        let pasted = before.and_then(|before| {
            let line = text[before.rfind('\n').map_or(0, |at| at + 1)..].lines().next()?;
            let code = u32::from(line.chars().find(|letter| !letter.is_ascii())?);
            Some(format!(" (the line holds U+{code:04X}, which is not ASCII)"))
        });
        anyhow!(
            "reading {origin}{}: {cause}{}",
            line.unwrap_or_default(),
            pasted.unwrap_or_default()
        )
    })
}

/// Rewords serde's "unknown field `a`, expected one of `b`, `c`".
fn unknown_name(message: &str) -> Option<String> {
    let (what, rest) = match message.strip_prefix("unknown field `") {
        Some(rest) => ("key", rest),
        None => ("value", message.strip_prefix("unknown variant `")?),
    };
    let (typed, choices) = rest.rsplit_once("`, expected ").or(rest.split_once('`'))?;
    let choices: Vec<_> = choices.split('`').skip(1).step_by(2).collect();
    let lower = typed.to_lowercase();
    let likeness = |choice: &&str| (strsim::jaro_winkler(&lower, choice) * 1000.0) as u32;
    Some(match choices.iter().copied().max_by_key(likeness) {
        Some(nearest) if likeness(&nearest) >= 750 => {
            format!("unknown {what} `{typed}`; did you mean `{nearest}`?")
        }
        Some(_) => format!("unknown {what} `{typed}`; the choices here are {}", choices.join(", ")),
        None => format!("unknown {what} `{typed}`"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
    struct Example {
        state_dir: String,
        port: u16,
    }

    fn error(text: &str) -> String {
        parse::<Example>(text, "a.toml").unwrap_err().to_string()
    }

    #[test]
    fn a_typo_names_the_line_and_the_nearest_key() {
        assert_eq!(
            error("port = 1\nstate_dri = 'x'\n"),
            "reading a.toml, line 2: unknown key `state_dri`; did you mean `state-dir`?"
        );
        assert!(error("zzz = 1").ends_with("the choices here are state-dir, port"));
    }

    #[test]
    fn a_wrong_value_names_its_key() {
        assert!(error("\nport = 'x'").starts_with("reading a.toml, line 2: `port`: invalid type"));
    }

    #[test]
    fn a_second_table_or_key_is_named() {
        assert!(error("[cloud]\n[cloud]").contains("line 2: `cloud` is already given"));
        assert!(error("port = 1\nport = 2").contains("line 2: `port` is already given"));
    }

    #[test]
    fn a_pasted_quote_is_pointed_out() {
        let error = error("port = 1\nstate-dir = \u{201c}/a\u{201d}");
        assert!(error.contains("line 2") && error.contains("U+201C"), "{error}");
    }

    #[test]
    fn only_the_default_file_may_be_absent() {
        let absent = tempfile::tempdir().unwrap().path().join("a.toml");
        assert_eq!(load::<Example>(None, &absent).unwrap(), Example::default());
        assert!(load::<Example>(Some(&absent), &absent).is_err());
    }
}
