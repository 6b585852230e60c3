//! The manual's pages, and the parts of them that are generated.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

const START: &str = "<!-- generated: ";
const END: &str = "<!-- end -->";

/// The path of a file, given from `docs/`.
pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(name)
}

pub fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// Every page, named from `docs/`.
pub fn all() -> Vec<String> {
    let names = fs::read_dir(path("")).unwrap().map(|it| it.unwrap().file_name());
    let names = names.map(|name| name.into_string().unwrap()).filter(|name| name.ends_with(".md"));
    names.chain(["../README.md".into(), "../CHANGELOG.md".into()]).collect()
}

/// The label and the text of each generated part, and what follows that part.
pub fn parts(page: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    page.split(START).skip(1).map(|rest| {
        let (label, rest) = rest.split_once(" -->\n").unwrap();
        let (text, after) = rest.split_once(END).unwrap();
        (label, text, after)
    })
}

/// Checks that each generated part is what `make` gives for its label, or rewrites the page.
pub fn generate(name: &str, mut make: impl FnMut(&str) -> String) {
    let page = read(name);
    let mut made = page.split_once(START).expect("a generated part").0.to_owned();
    for (label, _, after) in parts(&page) {
        made += &format!("{START}{label} -->\n\n{}\n\n{END}{after}", make(label).trim());
    }
    if env::var_os("UPDATE_DOCS").is_some() {
        topofleet_tests::write(path(name), made);
    } else if let Some((_, line)) = page.lines().zip(made.lines()).find(|(old, new)| old != new) {
        panic!(
            "docs/{name} is out of date, first at:\n{line}\n\
             Run: UPDATE_DOCS=1 cargo test --workspace --test docs"
        );
    }
}

pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let line = |cells: [String; N]| {
        format!("| {} |\n", cells.map(|cell| cell.replace('|', r"\|")).join(" | "))
    };
    let rows: String = rows.into_iter().map(line).collect();
    format!("{}{}|\n{rows}", line(headings.map(Into::into)), "|---".repeat(N))
}
