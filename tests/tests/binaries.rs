//! Every binary builds and runs.

use std::process::Command;

#[test]
fn each_binary_states_its_version() {
    for name in ["topofleet", "topofleet-agent", "topofleet-sim"] {
        let output = Command::new(topofleet_tests::binary(name)).arg("--version").output().unwrap();
        let expected = format!("{name} {}\n", env!("CARGO_PKG_VERSION"));
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    }
}
