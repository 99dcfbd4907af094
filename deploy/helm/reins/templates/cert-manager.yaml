{{- if eq .Values.tls.issuer "cert-manager" }}
{{- $settings := .Values.tls.certManager }}
{{- $authority := include "reins.name" (list . "authority") }}
{{- if not $settings.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "reins.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "reins.metadata" (list . "authority") | nindent 2 }}
spec:
  isCA: true
  commonName: Reins mesh CA
  secretName: {{ $authority }}
  duration: 87600h
  # With the same key, a renewed CA still verifies the certificates that are in use.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ include "reins.name" (list . "self-signed") }}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "reins.metadata" (list . "authority") | nindent 2 }}
spec:
  ca: {secretName: {{ $authority }}}
{{- end }}
{{- range include "reins.members" . | fromYamlArray }}
{{- $subjects := include "reins.subjects" (list $ .) | fromYaml }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "reins.metadata" (list $ .component) | nindent 2 }}
spec:
  secretName: {{ include "reins.name" (list $ (print .component "-tls")) }}
  dnsNames: {{ toJson $subjects.names }}
  {{- with $subjects.addresses }}
  ipAddresses: {{ toJson . }}
  {{- end }}
  usages: [digital signature, server auth, client auth]
  duration: {{ $settings.duration }}
  renewBefore: {{ $settings.renewBefore }}
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef: {{ $settings.issuerRef | default (dict "kind" "Issuer" "name" $authority) | toJson }}
{{- end }}
{{- end }}
