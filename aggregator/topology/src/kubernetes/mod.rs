//! A topology as Kubernetes labels and objects.
