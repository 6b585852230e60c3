//! Compiles the stand-in NVML library, which the crate embeds.

use std::{env, path::PathBuf};

const SOURCE: &str = "nvml/stand_in.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    // `cc` itself makes only static libraries, so it is asked just for the target's compiler.
    let status = cc::Build::new()
        .debug(false)
        .warnings(true)
        .warnings_into_errors(true)
        .get_compiler()
        .to_command()
        .args(["-std=c11", "-shared", "-fPIC", "-o"])
        .arg(out.join("libnvidia-ml.so.1"))
        .args([SOURCE, "-ldl"])
        .status()
        .expect("a C compiler is installed");
    assert!(status.success(), "compiling {SOURCE} failed");
}
