//! The `[topology]` table of the configuration.

use serde::Deserialize;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Set by the daemon, whose first publication waits until most nodes are located.
    #[serde(skip)]
    pub hold_first_publication: bool,
}
