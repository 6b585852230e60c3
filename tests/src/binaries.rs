//! Builds the binaries under test.

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use escargot::{CargoBuild, CommandMessages, format::Message};

static BUILT: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(|| {
    let mut cargo = CargoBuild::new()
        .manifest_path(Path::new(env!("CARGO_MANIFEST_DIR")).join("../Cargo.toml"))
        // Naming a test makes cargo pick the features that `cargo test` did, and so reuse its work.
        .args(["--workspace", "--bins", "--test", "binaries"])
        .current_release()
        .into_command();
    // ring's build script watches these, and would rebuild under the values of a running test.
    for (key, _) in env::vars_os() {
        let name = key.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&key);
        }
    }
    let mut built = HashMap::new();
    for message in CommandMessages::with_command(cargo).expect("cargo starts") {
        if let Ok(Message::CompilerArtifact(artifact)) =
            message.expect("the build succeeds").decode()
            && let Some(path) = artifact.executable
        {
            built.insert(artifact.target.name.into_owned(), path.into_owned());
        }
    }
    built
});

/// The path of `topofleet`, `topofleet-agent` or `topofleet-sim`: from the folder that
/// `TOPOFLEET_BIN` names, or else freshly built.
pub fn binary(name: &str) -> PathBuf {
    match env::var_os("TOPOFLEET_BIN") {
        Some(folder) => Path::new(&folder).join(name),
        None => BUILT[name].clone(),
    }
}
