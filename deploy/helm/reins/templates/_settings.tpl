{{/* What one member is given: its variables and its files, and nothing of another's. */}}

{{/* ($, member): the variables that the chart sets, as a map from name to text or {valueFrom}. */}}
{{- define "reins.env" -}}
{{- $root := first . }}{{ $member := last . }}{{ $values := $root.Values -}}
REINS_LISTEN: "{{ include "reins.anyAddress" $root }}:7443"
REINS_METRICS_LISTEN: "{{ include "reins.anyAddress" $root }}:9090"
REINS_TLS_DIR: /etc/reins/tls
REINS_DRAIN_TIMEOUT: {{ int $member.drainSeconds }}s
{{- with $values.privateNetworks }}
REINS_PRIVATE_NETWORKS: {{ join "," . | quote }}
{{- end }}

{{- $peers := list }}{{ $pools := list }}
{{- range include "reins.members" $root | fromYamlArray }}
  {{- if not (has .service $member.calls) }}
  {{- else if and .pool (ne .pool "default") }}{{ $pools = append $pools (print .pool "=" .target) }}
  {{- else }}{{ $peers = append $peers (print .service "=" .target) }}
  {{- end }}
{{- end }}
{{- with $peers }}
REINS_PEERS: {{ join " " . | quote }}
{{- end }}
{{- with $pools }}
REINS_POOLS: {{ join " " . | quote }}
{{- end }}

{{- if $member.hasDatabase }}
{{- $bundled := include "reins.name" (list $root "postgresql") }}
REINS_DATABASE: {{ include "reins.fromSecret" (list (coalesce $member.databaseSecret $values.postgresql.existingSecret $bundled) "url") }}
{{- end }}

{{- if $member.secretsFor }}
REINS_SECRETS_KEY_FILE: /etc/reins/keys/secrets.key
{{- $withheld := list }}
{{- range $name, $secret := $values.secrets }}
  {{- $isUsed := false }}
  {{- range $secret.usedBy }}{{ $isUsed = or $isUsed (has . $member.secretsFor) }}{{ end }}
  {{- if not $isUsed }}{{ $withheld = append $withheld (print "/etc/reins/secrets/" $name) }}{{ end }}
{{- end }}
{{- with $withheld }}
REINS_WITHHELD_SECRET_FILES: {{ join " " . | quote }}
{{- end }}
{{- end }}

{{- if eq $member.service "tool-executor" }}
REINS_SANDBOX_DISK: {{ quote $member.tmpSize }}
{{- with dig "limits" "memory" "" $member.resources }}
REINS_SANDBOX_MEMORY: {{ quote . }}
{{- end }}
{{- end }}

{{- if eq $member.service "gateway" }}
REINS_ADMIN_KEY_FILE: /etc/reins/keys/admin.key
REINS_AUDIT_KEY_FILE: /etc/reins/keys/audit.key
{{- if $member.publicTlsSecret }}
REINS_PUBLIC_TLS_DIR: /etc/reins/public-tls
{{- end }}
{{- with $member.allowedOrigins }}
REINS_ALLOWED_ORIGINS: {{ join "," . | quote }}
{{- end }}
{{- if $member.oidc.issuer }}
REINS_OIDC_ISSUER: {{ quote $member.oidc.issuer }}
REINS_OIDC_AUDIENCE: {{ quote $member.oidc.audience }}
{{- with $member.oidc.clientId }}
REINS_OIDC_CLIENT_ID: {{ quote . }}
{{- end }}
{{- with $member.oidc.existingSecret }}
REINS_OIDC_CLIENT_SECRET: {{ include "reins.fromSecret" (list . "client-secret") }}
{{- end }}
{{- end }}
{{- end }}

{{- if $member.embeds }}
{{- with $values.embedding }}
REINS_EMBEDDING_CACHE: /var/cache/reins
{{- if .volume }}
REINS_EMBEDDING_MODEL: {{ print "/models/" .model | clean | quote }}
{{- else if .model }}
REINS_EMBEDDING_MODEL: {{ quote .model }}
{{- end }}
{{- with .hub }}
REINS_EMBEDDING_HUB: {{ quote . }}
{{- end }}
{{- with .url }}
REINS_EMBEDDING_URL: {{ quote . }}
{{- end }}
{{- with .existingSecret }}
REINS_EMBEDDING_API_KEY: {{ include "reins.fromSecret" (list . "api-key") }}
{{- end }}
{{- end }}
{{- end }}

{{- if $member.keepsVectors }}
REINS_VECTOR_DIR: /var/lib/reins/vectors
{{- else if and (eq $member.service "memory") (eq $values.qdrant.mode "bundled") }}
REINS_QDRANT_URL: http://{{ include "reins.host" (list $root "qdrant") }}:6334
REINS_QDRANT_API_KEY: {{ include "reins.fromSecret" (list (include "reins.name" (list $root "qdrant")) "api-key") }}
{{- else if and (eq $member.service "memory") (eq $values.qdrant.mode "external") }}
REINS_QDRANT_URL: {{ quote $values.qdrant.url }}
{{- with $values.qdrant.existingSecret }}
REINS_QDRANT_API_KEY: {{ include "reins.fromSecret" (list . "api-key") }}
{{- end }}
{{- end }}

{{- with $values.telemetry.otlpEndpoint }}
OTEL_EXPORTER_OTLP_ENDPOINT: {{ quote . }}
OTEL_EXPORTER_OTLP_PROTOCOL: {{ $values.telemetry.otlpProtocol }}
{{- end }}
{{- end }}

{{- define "reins.anyAddress" -}}
{{ .Values.ipv6 | ternary "[::]" "0.0.0.0" }}
{{- end }}

{{/* (Secret, key) */}}
{{- define "reins.fromSecret" -}}
{valueFrom: {secretKeyRef: {name: {{ first . | quote }}, key: {{ last . }}}}}
{{- end }}

{{/* ($, member): the volumes that the chart mounts, as a list of {name, path, source, writable}. */}}
{{- define "reins.mounts" -}}
{{- $root := first . }}{{ $member := last . }}{{ $values := $root.Values -}}
- name: tls
  path: /etc/reins/tls
  source:
    secret: {secretName: {{ include "reins.name" (list $root (print $member.component "-tls")) }}, defaultMode: 0440}
- name: tmp
  path: /tmp
  writable: true
  source:
    emptyDir: {sizeLimit: {{ quote $member.tmpSize }}}

{{- if or $member.secretsFor (eq $member.service "gateway") }}
- name: keys
  path: /etc/reins/keys
  source:
    secret:
      secretName: {{ include "reins.keysSecret" $root | quote }}
      defaultMode: 0440
      items:
        {{- range eq $member.service "gateway" | ternary (list "admin.key" "audit.key") (list "secrets.key") }}
        - {key: {{ . }}, path: {{ . }}}
        {{- end }}
{{- end }}

{{- with $member.publicTlsSecret }}
- name: public-tls
  path: /etc/reins/public-tls
  source:
    secret: {secretName: {{ quote . }}, defaultMode: 0440}
{{- end }}

{{- $secrets := dict }}
{{- range $name, $secret := $values.secrets }}
  {{- range $secret.usedBy }}{{ if has . $member.secretsFor }}{{ $_ := set $secrets $name $secret }}{{ end }}{{ end }}
{{- end }}
{{- if $secrets }}
- name: secrets
  path: /etc/reins/secrets
  source:
    projected:
      defaultMode: 0440
      sources:
        {{- range $name, $secret := $secrets }}
        - secret:
            name: {{ quote $secret.existingSecret }}
            items: [{key: {{ quote $secret.key }}, path: {{ quote $name }}}]
        {{- end }}
{{- end }}

{{- if and $member.hasDatabase $values.postgresql.caSecret }}
- name: postgresql-ca
  path: /etc/reins/postgresql
  source:
    secret:
      secretName: {{ quote $values.postgresql.caSecret }}
      items: [{key: ca.crt, path: ca.crt}]
{{- end }}

{{- if and $member.embeds $values.embedding.volume }}
- {name: models, path: /models, source: {{ toJson $values.embedding.volume }}}
{{- else if $member.embeds }}
- {name: models, path: /var/cache/reins, writable: true, source: {emptyDir: {}}}
{{- end }}

{{- if $member.keepsVectors }}
- name: vectors
  path: /var/lib/reins
  writable: true
  source:
    {{- if $values.qdrant.embedded.storage.size }}
    persistentVolumeClaim: {claimName: {{ include "reins.name" (list $root "memory-vectors") }}}
    {{- else }}
    emptyDir: {}
    {{- end }}
{{- end }}
{{- end }}
