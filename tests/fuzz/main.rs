//! Fuzzes the target that `TARGET_NAME` names.
#![no_main]

mod targets;

use std::{env, sync::LazyLock};

static TARGET: LazyLock<targets::Target> =
    LazyLock::new(|| targets::named(&env::var("TARGET_NAME").unwrap_or_default()));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
