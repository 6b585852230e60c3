//! Skips the comments, prompts and rules in a file that was typed, exported or logged.

use std::sync::LazyLock;

use regex::Regex;

/// `user@host:~$`, `[root@host ~]#`, `bash-5.2$`, `PS C:\>` or a bare `$`, and the command after it.
static PROMPT: LazyLock<Regex> = LazyLock::new(|| {
    let shell = r"\[?[-0-9A-Za-z._]+@[-0-9A-Za-z._]+(:? ?[^ #$%]*) ?[#$%]|[a-z]*sh-[0-9.]+[#$]";
    Regex::new(&format!(r"^(\([^)]*\) )?({shell}|PS [^>]*>|\$)( |$)")).expect("a fixed pattern")
});

/// A comment; but not a column that is headed `#`, or a spreadsheet's `#N/A` or `#REF!`.
fn is_comment(line: &str) -> bool {
    let Some(rest) = line.strip_prefix('#') else { return false };
    let cell = rest.split([',', ';']).next().filter(|cell| cell.len() < rest.len());
    let is_error = |cell: &str| cell == "N/A" || cell.ends_with(['!', '?']) && !cell.contains(' ');
    !cell.is_some_and(|cell| cell.is_empty() || is_error(cell))
}

/// Whether a line is blank, a comment or a terminal's own.
pub(super) fn is_noise(line: &str) -> bool {
    const STARTS: [&str; 5] = ["```", "=~=~=", "Script started", "Script done", "sep="];
    let line = line.trim();
    // Unlike `any`, this looks at many bytes at once.
    let has_sign =
        line.bytes().fold(false, |has, it| has | matches!(it, b'@' | b'$' | b'>' | b'#'));
    line.trim_start_matches([',', ';', '"', ' ', '\t']).is_empty()
        || is_comment(line)
        || STARTS.iter().any(|start| line.starts_with(start))
        || matches!(line, "exit" | "logout")
        || has_sign && PROMPT.is_match(line)
}

/// The other lines, trimmed, with their numbers.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !is_noise(line))
}

/// Whether a line only underlines or divides.
pub(super) fn is_rule(line: &str) -> bool {
    line.chars().all(|letter| "-=+|:,; \t".contains(letter)) && line.contains(['-', '='])
}

pub(super) fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}
