# docs/chart.md explains these values, and docs/kubernetes.md is the guide.

image:
  # Where you pushed the image that packaging/Containerfile builds.
  repository: localhost/topofleet
  # Empty: the chart's appVersion.
  tag: ""
  # Such as sha256:... It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The Nodes that get an agent and a place, as KEY=VALUE[,KEY=VALUE]. Empty: all.
gpuNodes: nvidia.com/gpu.present=true

aggregator:
  # false leaves only its account and roles, for an aggregator outside the cluster.
  enabled: true
  # 2 or 3 need standby.etcd. One leads, and the others stand by. See docs/standby.md.
  replicas: 1
  standby:
    # The client URLs of an etcd that you run. config.standby takes the table's other keys.
    etcd: []
    # A Secret whose key `secret` is what `openssl rand -hex 32` prints.
    secret: ""
    # A Secret with etcd's ca.crt, and a client's tls.crt and tls.key.
    tlsSecret: ""
  # Its topofleet.toml. Each engine that is not off gets its role.
  config:
    kubernetes:
      labels: {mode: write}
      kueue: {mode: "off"}
      kai: {mode: "off"}
      volcano: {mode: "off"}
      nfd: {mode: "off"}
      slinky: {mode: "off"}
    # "on" taints sick Nodes, and gets the role for that. See docs/quarantine.md.
    quarantine: {apply: dry-run}
  # The state folder needs a block device or a local disk. It does not work on NFS.
  # None of these can change in an upgrade.
  storage:
    size: 2Gi
    # Empty: the cluster's default.
    className: ""
    # A PersistentVolumeClaim to use in place of a new one.
    existingClaim: ""
  # A Secret of type kubernetes.io/tls. Without one, HTTP is in plain text.
  tlsSecret: ""
  # A Secret whose key `token` is the token for reading. Without one, the aggregator makes its own.
  readTokenSecret: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # For a source's password or a saved dump, for example.
  env: []
  volumes: []
  volumeMounts: []

agent:
  enabled: true
  # privileged: can also query InfiniBand through the host's /dev/infiniband.
  # root:       user 0 with no capabilities, and the host's /sys to read. Enough for RoCE.
  # restricted: passes that Pod Security level. Another source must give the cables.
  access: privileged
  # The NVIDIA runtime lends the agent NVML, and takes no GPU from jobs. Empty: the default runtime.
  # auto: nvidia, or empty if an install finds the GPU Operator in NRI mode, which deletes that class.
  runtimeClassName: auto
  # Selects Nodes by nvidia.com/gpu.deploy.client, so that the Operator, from 26.7, restarts the agent
  # around a driver upgrade. auto: true if an install finds that label on every GPU Node.
  gpuClient: auto
  # For RoCE: runs lldpd beside the agent, on the host's network. It only listens.
  lldp: false
  # Needed where RDMA devices are exclusive to a network namespace. lldp turns it on.
  hostNetwork: false
  # Its agent.toml.
  config: {}
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  affinity: {}
  # A Node that is drained or tainted is still cabled.
  tolerations: [{operator: Exists}]
  priorityClassName: ""
  maxUnavailable: 10%
  podLabels: {}
  podAnnotations: {}
  # These win over the chart's NVIDIA_VISIBLE_DEVICES and NVIDIA_DRIVER_CAPABILITIES.
  env: []
  volumes: []
  volumeMounts: []

serviceMonitor:
  # It needs aggregator.readTokenSecret, or require-token: false in aggregator.config.http.
  enabled: false
  # Those by which your Prometheus selects ServiceMonitors.
  labels: {}
  interval: 30s
  # With aggregator.tlsSecret, how Prometheus checks the certificate.
  tlsConfig: {}

networkPolicy:
  enabled: false
  # Peers that may use HTTP, such as Prometheus. Empty: none, but kubectl exec and port-forward work.
  httpFrom: []
  # Further peers that may connect as agents. On the host's network, give the Nodes' ipBlock.
  agentsFrom: []
