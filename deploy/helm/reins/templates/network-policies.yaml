{{- /* ($, component): that component's pods, as a peer. */}}
{{- define "reins.pods" -}}
{podSelector: {matchLabels: {{ include "reins.selector" . | fromYaml | toJson }}}}
{{- end }}

{{- /* ($, member): where a member is, as a list of peers. An empty one means anywhere. */}}
{{- define "reins.peers" -}}
{{- $member := last . -}}
{{- if $member.replacement.address }}{{ toJson $member.replacement.peers }}
{{- else }}[{{ include "reins.pods" (list (first .) $member.component) }}]
{{- end }}
{{- end }}

{{- /* ($, component): a policy for those pods, up to its rules. */}}
{{- define "reins.policy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "reins.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "reins.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $settings := .Values.networkPolicy }}
{{- $members := include "reins.members" . | fromYamlArray }}
{{- $applies := or .Values.definitions .Values.secrets }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "reins.metadata" (list . "default-deny") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "reins.releaseSelector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress: {{ toJson $settings.egress.dns }}

{{- range $member := include "reins.workloads" . | fromYamlArray }}
---
{{ include "reins.policy" (list $ .component) }}
  ingress:
    {{- if eq .service "gateway" }}
    - ports: [{port: 7443}]
      from: {{ toJson $settings.clients }}
    {{- if $applies }}
    - ports: [{port: 7443}]
      from: [{{ include "reins.pods" (list $ "apply") }}]
    {{- end }}
    {{- end }}
    {{- range $members }}
    {{- if has $member.service .calls }}
    - ports: [{port: 7443}]
      from: {{ include "reins.peers" (list $ .) }}
    {{- end }}
    {{- end }}
    {{- with $settings.monitoring }}
    - ports: [{port: 9090}]
      from: {{ toJson . }}
    {{- end }}
  egress:
    {{- range $members }}
    {{- if has .service $member.calls }}
    - ports: [{port: {{ splitList ":" .target | last }}}]
      to: {{ include "reins.peers" (list $ .) }}
    {{- end }}
    {{- end }}
    {{- if and .hasDatabase (eq $.Values.postgresql.mode "bundled") }}
    - ports: [{port: 5432}]
      to: [{{ include "reins.pods" (list $ "postgresql") }}]
    {{- end }}
    {{- if and (eq .service "memory") (eq $.Values.qdrant.mode "bundled") }}
    - ports: [{port: 6334}]
      to: [{{ include "reins.pods" (list $ "qdrant") }}]
    {{- end }}
    {{- $needs := dict
      "models" (eq .service "runtime")
      "tools" (and .pool (not (hasKey . "egress")))
      "jwks" (dig "oidc" "issuer" "" .)
      "webhooks" (eq .service "gateway")
      "classifiers" (has .service (list "gateway" "tool-registry"))
      "embedding" (and .embeds (not $.Values.embedding.volume) (ne $.Values.embedding.model "off"))
      "telemetry" $.Values.telemetry.otlpEndpoint
      "postgresql" (and .hasDatabase (eq $.Values.postgresql.mode "external"))
      "qdrant" (and (eq .service "memory") (eq $.Values.qdrant.mode "external"))
    }}
    {{- range $purpose, $needed := $needs }}
    {{- range and $needed (get $settings.egress $purpose) | default list }}
    # {{ $purpose }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
    {{- range .egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{- if eq .Values.postgresql.mode "bundled" }}
---
{{ include "reins.policy" (list . "postgresql") }}
  ingress:
    - ports: [{port: 5432}]
      from:
        {{- range $members }}
        {{- if .hasDatabase }}
        - {{ include "reins.pods" (list $ .component) }}
        {{- end }}
        {{- end }}
{{- end }}

{{- if eq .Values.qdrant.mode "bundled" }}
---
{{ include "reins.policy" (list . "qdrant") }}
  ingress:
    - ports: [{port: 6334}]
      from: [{{ include "reins.pods" (list . "memory") }}]
{{- end }}

{{- if $applies }}
---
{{ include "reins.policy" (list . "apply") }}
  egress:
    - ports: [{port: 7443}]
      to: [{{ include "reins.pods" (list . "gateway") }}]
{{- end }}
{{- end }}
