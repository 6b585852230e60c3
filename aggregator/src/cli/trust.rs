//! The commands that manage tokens and certificates.
