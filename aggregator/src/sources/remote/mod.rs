//! Fabric managers, and a site's own source.
