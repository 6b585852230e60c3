//! Reads a TOML configuration, and words its mistakes in one line.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;

/// Reads the file that `--config` named, or else the default one, which may be absent.
pub fn load<T: DeserializeOwned + Default>(named: Option<&Path>, default: &Path) -> Result<T> {
    match named {
        Some(path) => read(path),
        None if matches!(default.try_exists(), Ok(false)) => Ok(T::default()),
        None => read(default),
    }
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text =
        crate::text::read_file(path).with_context(|| format!("reading {}", path.display()))?;
    parse(&text, &path.display().to_string())
}

/// `origin` names the text in an error.
pub fn parse<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T> {
    // Text from a web page or a chat has typographic spaces and quotes.
    let retyped =
        |error: toml::de::Error| toml::from_str(&crate::text::plain(text)).map_err(|_| error);
    toml::from_str(text).or_else(retyped).map_err(|error| {
        let message = error.message().trim().replace('\n', "; ");
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.map(|before| format!(", line {}", before.matches('\n').count() + 1));
        let cause = unknown_name(&message).unwrap_or_else(|| {
            match before.and_then(|before| before.rsplit('\n').next()?.split_once('=')) {
                Some((key, _)) => format!("`{}`: {message}", key.trim()),
                None => message,
            }
        });
        anyhow!("reading {origin}{}: {cause}", line.unwrap_or_default())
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
    fn pasted_spaces_and_quotes_are_read_as_typed_ones() {
        let read = |text| parse::<Example>(text, "a.toml").unwrap().state_dir;
        assert_eq!(read("state-dir\u{a0}= \u{201c}/a\u{201d}"), "/a");
        assert_eq!(read("state-dir = '/a\u{a0}b'"), "/a\u{a0}b");
    }

    #[test]
    fn only_the_default_file_may_be_absent() {
        let absent = tempfile::tempdir().unwrap().path().join("a.toml");
        assert_eq!(load::<Example>(None, &absent).unwrap(), Example::default());
        assert!(load::<Example>(Some(&absent), &absent).is_err());
    }
}
