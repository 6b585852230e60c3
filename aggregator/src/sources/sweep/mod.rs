//! Asks one agent of each fabric to map it.
