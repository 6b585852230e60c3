{{/* The two configuration files: what the values say, over what the chart needs. */}}

{{- define "topofleet.aggregatorConfig" -}}
{{- $values := .Values.aggregator -}}
{{- $name := include "topofleet.name" . -}}
{{- $http := dict "listen" "0.0.0.0:7421" "allow-plaintext" (empty $values.tlsSecret) -}}
{{- if $values.tlsSecret -}}
{{- $_ := set $http "tls-certificate-file" "/run/topofleet/tls/tls.crt" -}}
{{- $_ := set $http "tls-key-file" "/run/topofleet/tls/tls.key" -}}
{{- end -}}
{{- if $values.readTokenSecret -}}
{{- $_ := set $http "read-token-file" "/run/topofleet/read-token/token" -}}
{{- end -}}
{{- $kubernetes := dict "name" $name "node-selector" (include "topofleet.gpuNodes" . | fromJson) -}}
{{- if .Values.agent.enabled -}}
{{- $_ := set $kubernetes "token-secret" (print $name "-join-token") -}}
{{- end -}}
{{- $config := dict "publish" (list "kubernetes") "http" $http "kubernetes" $kubernetes -}}
{{- with dig "standby" "etcd" list $values -}}
{{- /* A new pod starts before the first is upgraded, and must not begin a history of its own. */ -}}
{{- $standby := dict "etcd" . "secret-file" "/run/topofleet/standby/secret" "first" (print $name "-aggregator-0") -}}
{{- if $values.standby.tlsSecret -}}
{{- range $key, $file := dict "ca-file" "ca.crt" "certificate-file" "tls.crt" "key-file" "tls.key" -}}
{{- $_ := set $standby $key (print "/run/topofleet/etcd/" $file) -}}
{{- end -}}
{{- end -}}
{{- $_ := set $config "standby" $standby -}}
{{- end -}}
{{- $config = mergeOverwrite $config (deepCopy $values.config) -}}
{{- /* YAML reads a bare `off` as false, and `on` as true. */ -}}
{{- range $table := $config.kubernetes -}}
{{- if and (kindIs "map" $table) (kindIs "bool" $table.mode) }}{{ $_ := set $table "mode" "off" }}{{ end -}}
{{- end -}}
{{- with $config.quarantine -}}
{{- if kindIs "bool" .apply }}{{ $_ := set . "apply" (.apply | ternary "on" "off") }}{{ end -}}
{{- end -}}
{{- toJson $config -}}
{{- end }}

{{- define "topofleet.aggregatorToml" -}}
{{- include "topofleet.aggregatorConfig" . | fromJson | include "topofleet.toml" -}}
{{- end }}

{{- define "topofleet.agentToml" -}}
{{- $values := .Values.agent -}}
{{- $link := dict "token-file" "/run/topofleet/join-token/token" -}}
{{- if .Values.aggregator.enabled -}}
{{- $_ := set $link "aggregators" (list (printf "%s-aggregator.%s.svc" (include "topofleet.name" .) .Release.Namespace)) -}}
{{- end -}}
{{- $lldpctl := $values.lldp | ternary (list "lldpctl" "-u" "/run/lldpd/socket" "-f" "json0") list -}}
{{- $config := dict "link" $link "lldp" (dict "command" $lldpctl) -}}
{{- if eq $values.access "restricted" -}}
{{- $_ := set $config "infiniband" (dict "queries" false) -}}
{{- else -}}
{{- $_ := set $config "sysfs" (dict "root" "/host/sys") -}}
{{- end -}}
{{- if eq $values.access "privileged" -}}
{{- $_ := set $config "infiniband" (dict "device-dir" "/host/dev/infiniband") -}}
{{- end -}}
{{- mergeOverwrite $config (deepCopy $values.config) | include "topofleet.toml" -}}
{{- end }}

{{- define "topofleet.toml" -}}
{{- include "topofleet.wholeNumbers" . -}}
{{- $text := toToml . -}}
{{- /* Helm returns an error as the text. */ -}}
{{- if hasPrefix "toml: " $text }}{{ fail (print "aggregator.config or agent.config is not valid " $text) }}{{ end -}}
{{- /* These end a line in YAML, but not in TOML. */ -}}
{{- $text | replace "\u0085" `\u0085` | replace "\u2028" `\u2028` | replace "\u2029" `\u2029` -}}
{{- end }}

{{/* Helm reads every number as a float, and would write 16 as 16.0. This mends a map in place. */}}
{{- define "topofleet.wholeNumbers" -}}
{{- range $key, $value := . -}}
{{- if kindIs "map" $value -}}
{{- include "topofleet.wholeNumbers" $value -}}
{{- else if kindIs "slice" $value -}}
{{- $items := list -}}
{{- range $value -}}
{{- $holder := dict "item" . -}}
{{- include "topofleet.wholeNumbers" $holder -}}
{{- $items = append $items $holder.item -}}
{{- end -}}
{{- $_ := set $ $key $items -}}
{{- else if and (kindIs "float64" $value) (eq (floor $value) $value) -}}
{{- $_ := set $ $key (int64 $value) -}}
{{- end -}}
{{- end -}}
{{- end }}
