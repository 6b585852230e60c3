{{- if .Values.aggregator.enabled }}
{{- $values := .Values.aggregator }}
{{- $self := list . "aggregator" }}
{{- $name := include "topofleet.name" . }}
{{- $replicas := $values.replicas | default 1 | int }}
{{- $standby := $values.standby | default dict }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "topofleet.metadata" $self | nindent 2 }}
data:
  topofleet.toml: |
    {{- include "topofleet.aggregatorToml" . | trim | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "topofleet.metadata" $self | nindent 2 }}
spec:
  # Agents dial the pod itself, so no stale UDP entry in a Node's conntrack table can cut them off.
  clusterIP: None
  selector:
    {{- include "topofleet.selector" $self | nindent 4 }}
  ports:
    - {name: agents, port: 7421, protocol: UDP}
    - {name: http, port: 7421, protocol: TCP}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "topofleet.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  serviceName: {{ $name }}-aggregator
  selector:
    matchLabels:
      {{- include "topofleet.selector" $self | nindent 6 }}
  # Otherwise a pod that a bad setting stops is not replaced when the setting is mended.
  podManagementPolicy: Parallel
  template:
    metadata:
      {{- include "topofleet.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "topofleet.podSettings" $self | nindent 6 }}
      {{- with $values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if gt $replicas 1 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "topofleet.selector" $self | nindent 14 }}
      {{- end }}
      serviceAccountName: {{ quote $name }}
      securityContext:
        fsGroup: 65532
        # Otherwise each start would open the private keys to the group.
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: aggregator
          {{- include "topofleet.image" . | nindent 10 }}
          command: [topofleet, serve]
          {{- with $values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: agents, containerPort: 7421, protocol: UDP}
            - {name: http, containerPort: 7421, protocol: TCP}
          # Not /readyz: that waits for a topology, which waits for agents, which need the Service.
          {{- $get := dict "path" "/healthz" "port" "http" "scheme" (empty $values.tlsSecret | ternary "HTTP" "HTTPS") | toJson }}
          startupProbe: {httpGet: {{ $get }}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {{ $get }}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {{ $get }}, timeoutSeconds: 5}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            {{- include "topofleet.confined" 65532 | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/topofleet, readOnly: true}
            - {name: state, mountPath: /var/lib/topofleet}
            - {name: tmp, mountPath: /tmp}
            {{- if $values.tlsSecret }}
            - {name: tls, mountPath: /run/topofleet/tls, readOnly: true}
            {{- end }}
            {{- if $values.readTokenSecret }}
            - {name: read-token, mountPath: /run/topofleet/read-token, readOnly: true}
            {{- end }}
            {{- if $standby.secret }}
            - {name: standby, mountPath: /run/topofleet/standby, readOnly: true}
            {{- end }}
            {{- if $standby.tlsSecret }}
            - {name: etcd, mountPath: /run/topofleet/etcd, readOnly: true}
            {{- end }}
            {{- range $values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}-aggregator}}
        - {name: tmp, emptyDir: {}}
        {{- with $values.storage.existingClaim }}
        - {name: state, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
        {{- with $values.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $values.readTokenSecret }}
        - {name: read-token, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $standby.secret }}
        - {name: standby, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $standby.tlsSecret }}
        - {name: etcd, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- range $values.volumes }}
        - {{ toJson . }}
        {{- end }}
  {{- if not $values.storage.existingClaim }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $values.storage.size }}}
  {{- end }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "topofleet.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "topofleet.selector" $self | nindent 6 }}
{{- end }}
{{- end }}
