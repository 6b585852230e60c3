#![no_main]

use std::collections::BTreeSet;

use topofleet_topology::hostlist::{expand, fold};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Long lists are slow, and show nothing more.
    if let Some(names) = expand(text).ok().filter(|names| names.len() < 1000) {
        let again = expand(&fold(&names)).expect("a folded list expands");
        assert_eq!(BTreeSet::from_iter(again), BTreeSet::from_iter(names));
    }
});
