//! The agents' connections and identities.
