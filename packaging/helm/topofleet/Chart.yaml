apiVersion: v2
name: topofleet
description: Finds how a GPU cluster is wired, and tells Kubernetes' schedulers
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
keywords: [gpu, infiniband, nvlink, topology]
