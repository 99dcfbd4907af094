{{- /* The chart as the issuer. What an earlier revision made is read back from the cluster and kept. */}}
{{- if eq .Values.tls.issuer "chart" }}
{{- $settings := .Values.tls.chart }}
{{- $signer := first $settings.authorities }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "reins.name" (list . "authorities")) | dig "data" dict }}
{{- if and $earlier (not (hasKey $earlier (print $signer ".crt"))) }}
{{- fail (printf "The running pods do not trust the CA %q yet. Add it to the end of tls.chart.authorities, upgrade, and only then move it to the front." $signer) }}
{{- end }}

{{- $authorities := dict }}
{{- $trusted := "" }}
{{- range $settings.authorities }}
  {{- if hasKey $earlier (print . ".crt") }}
    {{- $_ := set $authorities . (buildCustomCert (get $earlier (print . ".crt")) (get $earlier (print . ".key"))) }}
  {{- else }}
    {{- $_ := set $authorities . (genCAWithKey (print "Reins mesh CA " .) 3650 (genPrivateKey "ecdsa")) }}
  {{- end }}
  {{- $trusted = print $trusted (get $authorities .).Cert }}
{{- end }}
{{- $authority := get $authorities $signer }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "reins.metadata" (list . "authorities") | nindent 2 }}
data:
  {{- range $name, $pair := $authorities }}
  {{ $name }}.crt: {{ b64enc $pair.Cert }}
  {{ $name }}.key: {{ b64enc $pair.Key }}
  {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "reins.metadata" (list . "ca") | nindent 2 }}
data:
  ca.crt: {{ quote $trusted }}

{{- range include "reins.members" . | fromYamlArray }}
{{- $subjects := include "reins.subjects" (list $ .) | fromYaml }}
{{- $order := list $authority.Cert $subjects $settings.days $settings.revision | toJson | sha256sum }}
{{- $secret := lookup "v1" "Secret" $.Release.Namespace (include "reins.name" (list $ (print .component "-tls"))) }}
{{- $renewAt := dig "metadata" "annotations" "reins/renew-at" "0" $secret | int64 }}
{{- $pair := dig "data" dict $secret }}
{{- $now := now | unixEpoch | int64 }}
{{- if or (ge $now $renewAt) (ne $order (dig "metadata" "annotations" "reins/order" "" $secret)) }}
  {{- $issued := genSignedCertWithKey .service $subjects.addresses $subjects.names (int $settings.days) $authority (genPrivateKey "ecdsa") }}
  {{- $pair = dict "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
  {{- $renewAt = add $now (div (mul (int $settings.days) 86400 2) 3) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "reins.metadata" (list $ .component "tls") | nindent 2 }}
  annotations:
    # A template cannot read a certificate, so these say what it was issued for, and until when.
    reins/order: {{ quote $order }}
    reins/renew-at: {{ quote $renewAt }}
data:
  tls.crt: {{ get $pair "tls.crt" }}
  tls.key: {{ get $pair "tls.key" }}
  ca.crt: {{ b64enc $trusted }}
{{- end }}
{{- end }}
