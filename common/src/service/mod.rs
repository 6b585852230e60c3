//! What both daemons need from their host.
