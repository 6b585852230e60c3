//! Which machine this is, and where its tools are.

use std::{env, fs, path::Path};

use anyhow::Result;
use nix::sys::utsname::uname;
use sysinfo::System;
use topofleet_common::{
    SmolStr,
    report::Host,
    service::command::{self, Command},
};

/// What boards ship with when their maker set no UUID.
const PLACEHOLDER_UUIDS: [&str; 4] = [
    "00000000-0000-0000-0000-000000000000",
    "ffffffff-ffff-ffff-ffff-ffffffffffff",
    "03000200-0400-0500-0006-000700080009",
    "00020003-0004-0005-0006-000700080009",
];

pub fn name() -> String {
    System::host_name().unwrap_or_default()
}

pub fn read(sysfs_root: &Path) -> Host {
    Host {
        hostname: name().into(),
        boot_id: identifier(Path::new("/proc/sys/kernel/random/boot_id")),
        machine_id: identifier(Path::new("/etc/machine-id")),
        dmi_uuid: identifier(&sysfs_root.join("class/dmi/id/product_uuid"))
            .filter(|uuid| !PLACEHOLDER_UUIDS.contains(&uuid.as_str())),
        kernel: uname().map(|names| names.release().to_string_lossy().into()).unwrap_or_default(),
        architecture: System::cpu_arch().into(),
        agent_version: env!("CARGO_PKG_VERSION").into(),
    }
}

/// A program that may live in sbin, which an ordinary user's path lacks.
pub fn admin_command(words: &[String]) -> Result<Command> {
    let mut program = command::from_words(words)?;
    let path = env::var("PATH").unwrap_or_else(|_| "/usr/bin".into());
    program.env("PATH", format!("{path}:/usr/sbin:/sbin"));
    Ok(program)
}

/// `None` also for words such as `uninitialized` and `Not Settable`.
fn identifier(path: &Path) -> Option<SmolStr> {
    let text = fs::read_to_string(path).ok()?.trim().to_ascii_lowercase();
    let hex = text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    (hex && (32..=36).contains(&text.len())).then(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_is_no_identity() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("class/dmi/id")).unwrap();
        let uuid = |text: &str| {
            fs::write(root.path().join("class/dmi/id/product_uuid"), text).unwrap();
            read(root.path()).dmi_uuid
        };
        assert_eq!(uuid("Not Settable\n"), None);
        assert_eq!(uuid("FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF\n"), None);
        let real = uuid("4C4C4544-0042-3510-8052-B4C04F564433\n");
        assert_eq!(real.unwrap(), "4c4c4544-0042-3510-8052-b4c04f564433");
    }
}
