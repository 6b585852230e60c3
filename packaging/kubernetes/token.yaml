# A lasting token for an aggregator that runs outside the cluster. Deleting the Secret revokes it.
apiVersion: v1
kind: Secret
metadata:
  name: topofleet-token
  namespace: topofleet
  annotations:
    kubernetes.io/service-account.name: topofleet
type: kubernetes.io/service-account-token
