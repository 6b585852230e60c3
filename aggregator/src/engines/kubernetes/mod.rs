//! Keeps a Kubernetes cluster current.
