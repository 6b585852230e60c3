{{- if .Values.networkPolicy.enabled }}
{{- $values := .Values.networkPolicy }}
{{- $agents := include "topofleet.selector" (list . "agent") | fromYaml | dict "matchLabels" | toJson }}
{{- $aggregator := include "topofleet.selector" (list . "aggregator") | fromYaml | dict "matchLabels" | toJson }}
{{- if .Values.aggregator.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "topofleet.metadata" (list . "aggregator") | nindent 2 }}
spec:
  podSelector: {{ $aggregator }}
  # Only the site knows where its API server and its sources are.
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7421, protocol: UDP}]
      from:
        - podSelector: {{ $agents }}
        {{- if dig "standby" "etcd" list .Values.aggregator }}
        # A standby passes commands on through this port.
        - podSelector: {{ $aggregator }}
        {{- end }}
        {{- range $values.agentsFrom }}
        - {{ toJson . }}
        {{- end }}
    {{- with $values.httpFrom }}
    - ports: [{port: 7421, protocol: TCP}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- if and .Values.agent.enabled (not (include "topofleet.hostNetwork" .)) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "topofleet.metadata" (list . "agent") | nindent 2 }}
spec:
  podSelector: {{ $agents }}
  {{- if dig "link" "aggregators" "" .Values.agent.config }}
  policyTypes: [Ingress]
  {{- else }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 7421, protocol: UDP}]
      to: [{podSelector: {{ $aggregator }}}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- if .Values.agent.config.cloud }}
    # Not every cloud publishes the address of its metadata service.
    - ports: [{port: 80, protocol: TCP}]
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
