//! The reference of commands and flags, from the programs' own command lines.

use std::collections::BTreeMap;

use clap::{Arg, Command, CommandFactory};

use crate::{links, page};

#[test]
fn every_command_and_flag_is_listed() {
    page::generate("cli.md", |program| {
        let command = match program {
            "topofleet" => topofleet::cli::Cli::command(),
            _ => topofleet_agent::cli::Cli::command(),
        };
        let mut command = command.disable_help_subcommand(true).disable_help_flag(true);
        command.build();
        describe(&command, &mut BTreeMap::new())
    });
}

/// A flag is explained under the first command that has it, which `explained` remembers.
fn describe(command: &Command, explained: &mut BTreeMap<[String; 2], String>) -> String {
    if command.has_subcommands() {
        let shown = command.get_subcommands().filter(|inner| !inner.is_hide_set());
        return shown.map(|inner| describe(inner, explained)).collect();
    }
    let (name, about) = (command.get_bin_name().unwrap(), command.get_about().unwrap());
    let (mut rows, mut shared) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for argument in command.get_arguments().filter(|it| !it.is_hide_set()) {
        let first = explained.entry(row(argument)).or_insert_with(|| name.into());
        match argument.get_long().filter(|_| first != name) {
            Some(flag) => shared.entry(first.clone()).or_default().push(format!("`--{flag}`")),
            None => rows.push(row(argument)),
        }
    }
    let mut text = format!("### {name}\n\n{about}.\n\n");
    if !rows.is_empty() {
        text += &format!("{}\n", page::table(["Argument", "Meaning"], rows));
    }
    for (first, flags) in shared {
        let (short, anchor) = (first.split_once(' ').unwrap().1, links::anchor(&first));
        text += &format!("As for [`{short}`](#{anchor}): {}.\n\n", flags.join(", "));
    }
    text
}

fn row(argument: &Arg) -> [String; 2] {
    let code = |text: &str| format!("`{text}`");
    let short = argument.get_short().map(|letter| code(&format!("-{letter}")));
    let aliases = argument.get_visible_aliases().unwrap_or_default();
    let aliases = aliases.iter().map(|alias| code(&format!("--{alias}")));
    let names = [code(&argument.to_string())].into_iter().chain(short).chain(aliases);

    let mut sentences = Vec::from_iter(argument.get_help().map(ToString::to_string));
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values();
        let values = Vec::from_iter(values.iter().map(|value| code(value.get_name())));
        sentences.extend((!values.is_empty()).then(|| format!("Values: {}", values.join(", "))));
        let defaults = argument.get_default_values().iter();
        sentences.extend(defaults.map(|it| format!("Default: `{}`", it.display())));
    }
    sentences.extend(argument.get_env().map(|name| format!("Variable: `{}`", name.display())));
    [Vec::from_iter(names).join(", "), sentences.join(". ").replace('$', r"\$")]
}
