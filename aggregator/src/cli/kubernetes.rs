//! The commands and flags for Kubernetes.
