//! Stand-ins for fabric managers.
