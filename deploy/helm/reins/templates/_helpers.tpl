{{/*
Names, labels and what all pods share. A helper that needs more than the chart's context takes a
list that starts with it.
*/}}

{{- define "reins.fullname" -}}
{{- $release := .Release.Name -}}
{{- .Values.fullnameOverride | default (contains "reins" $release | ternary $release (print $release "-reins")) -}}
{{- end }}

{{/* ($, component): the name of a component's objects. */}}
{{- define "reins.name" -}}
{{ include "reins.fullname" (first .) }}-{{ last . }}
{{- end }}

{{/* ($, component): its Service in DNS. */}}
{{- define "reins.host" -}}
{{ include "reins.name" . }}.{{ (first .).Release.Namespace }}.svc.{{ (first .).Values.clusterDomain }}
{{- end }}

{{/* ($): selects every pod of the release. */}}
{{- define "reins.releaseSelector" -}}
app.kubernetes.io/name: reins
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* ($, component) */}}
{{- define "reins.selector" -}}
{{ include "reins.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* ($, component) */}}
{{- define "reins.labels" -}}
{{- $root := first . -}}
{{ include "reins.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ $root.Chart.Name }}-{{ $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* ($, component, suffix?): an object's name, namespace and labels. */}}
{{- define "reins.metadata" -}}
{{- $root := first . -}}
name: {{ include "reins.name" (list $root (rest . | join "-")) }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "reins.labels" (list $root (index . 1)) | nindent 2 }}
{{- end }}

{{- define "reins.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{- define "reins.keysSecret" -}}
{{ .Values.keys.existingSecret | default (include "reins.name" (list . "keys")) }}
{{- end }}

{{/* ($, name, key): what an earlier revision put in the Secret `name`, or else a new random key. */}}
{{- define "reins.keptKey" -}}
{{- $root := first . -}}
{{- $secret := lookup "v1" "Secret" $root.Release.Namespace (include "reins.name" (initial .)) -}}
{{- dig "data" (last .) "" $secret | default (randBytes 32 | sha256sum | b64enc) -}}
{{- end }}

{{/* A route must reach the gateway over HTTP/2. Without one, proxies should pass its TLS through. */}}
{{- define "reins.gatewayProtocol" -}}
{{ .Values.gateway.service.appProtocol | default (ternary "kubernetes.io/h2c" "tls" .Values.gateway.route.enabled) }}
{{- end }}

{{/* ($, user id): the pod's half of the `restricted` profile. */}}
{{- define "reins.podSettings" -}}
# The variables of a Service named reins-... would look like settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- if (first .).Values.setUserIds }}
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  {{- end }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* ($, image): the container's half. */}}
{{- define "reins.containerSettings" -}}
image: {{ last . | quote }}
imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* (settings): where a pod may run. */}}
{{- define "reins.placement" -}}
{{- range $key, $value := pick . "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* (storage): the spec of a volume claim. */}}
{{- define "reins.claim" -}}
accessModes: [ReadWriteOnce]
resources:
  requests: {storage: {{ .size | quote }}}
{{- with .className }}
storageClassName: {{ . | quote }}
{{- end }}
{{- end }}
