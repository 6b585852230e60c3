{{- /* Values that contradict each other or the chart. This renders nothing. */ -}}
{{- $fixed := dict
  "aggregator.config.state-dir" "see aggregator.storage"
  "aggregator.config.http.tls-certificate-file" "use aggregator.tlsSecret, which the probes follow"
  "aggregator.config.kubernetes.node-selector" "use gpuNodes"
  "aggregator.config.kubernetes.namespace" "it is the release's; nfd and slinky each have their own key"
  "aggregator.config.kubernetes.token-secret" "it follows the release's name"
  "aggregator.config.kubernetes.kubeconfig" "the pod uses its own account"
  "aggregator.config.kubernetes.context" "the pod uses its own account"
  "aggregator.config.standby.etcd" "use aggregator.standby.etcd"
  "aggregator.config.standby.name" "each replica has its pod's"
  "aggregator.config.standby.address" "each replica has its pod's"
  "agent.config.node-name" "each agent has its Node's"
  "agent.config.link.state-dir" "the readiness probe looks there"
  "agent.config.link.token-file" "agents enrol with the chart's Secret"
  "agent.config.link.certificate-file" "agents enrol with the chart's Secret" -}}
{{- range $path, $why := $fixed -}}
{{- $value := $.Values.AsMap -}}
{{- range splitList "." $path }}{{ $value = get ($value | default dict) . }}{{ end -}}
{{- if $value }}{{ fail (printf "%s cannot be set: %s" $path $why) }}{{ end -}}
{{- end -}}

{{- $hostNetwork := include "topofleet.hostNetwork" . -}}
{{- if and $hostNetwork (eq .Values.agent.access "restricted") -}}
{{- fail "agent.lldp and agent.hostNetwork need agent.access to be root or privileged" -}}
{{- end -}}
{{- if .Values.aggregator.enabled -}}
{{- if and $hostNetwork .Values.networkPolicy.enabled (not .Values.networkPolicy.agentsFrom) -}}
{{- fail "agents on the host's network have their Nodes' addresses; give those in networkPolicy.agentsFrom" -}}
{{- end -}}
{{- $etcd := dig "standby" "etcd" list .Values.aggregator -}}
{{- $several := gt (.Values.aggregator.replicas | default 1 | int) 1 -}}
{{- if and (not $etcd) (or $several .Values.aggregator.config.standby) -}}
{{- fail "a standby needs aggregator.standby.etcd; without it, each replica would have a state of its own" -}}
{{- end -}}
{{- if and $etcd (not .Values.aggregator.standby.secret) -}}
{{- fail "aggregator.standby.etcd needs aggregator.standby.secret" -}}
{{- end -}}
{{- if and $several .Values.aggregator.storage.existingClaim -}}
{{- fail "replicas cannot share aggregator.storage.existingClaim; each needs a volume of its own" -}}
{{- end -}}
{{- $needsToken := dig "http" "require-token" true .Values.aggregator.config -}}
{{- if and .Values.serviceMonitor.enabled $needsToken (not .Values.aggregator.readTokenSecret) -}}
{{- fail "serviceMonitor needs aggregator.readTokenSecret, or aggregator.config.http.require-token set to false" -}}
{{- end -}}
{{- else if and .Values.agent.enabled (not (dig "link" "aggregators" "" .Values.agent.config)) -}}
{{- fail "with aggregator.enabled false, set agent.config.link.aggregators" -}}
{{- end -}}
