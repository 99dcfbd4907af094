{{- with .Values.gateway.route }}
{{- if .enabled }}
{{- $id := list $ "gateway" }}
apiVersion: gateway.networking.k8s.io/v1
# A GRPCRoute would not carry the console, and a host name cannot have a route of each kind.
kind: HTTPRoute
metadata:
  {{- include "reins.metadata" $id | nindent 2 }}
spec:
  parentRefs: {{ toJson .parentRefs }}
  {{- with .hostnames }}
  hostnames: {{ toJson . }}
  {{- end }}
  rules:
    - backendRefs:
        - {name: {{ include "reins.name" $id }}, port: {{ int $.Values.gateway.service.port }}}
      # A run's stream may last for hours.
      timeouts: {request: 0s}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata:
  {{- include "reins.metadata" $id | nindent 2 }}
spec:
  targetRefs:
    - {group: "", kind: Service, name: {{ include "reins.name" $id }}}
  validation:
    hostname: {{ include "reins.host" $id }}
    caCertificateRefs:
      - {group: "", kind: ConfigMap, name: {{ .caConfigMap | default (include "reins.name" (list $ "ca")) | quote }}}
{{- end }}
{{- end }}
