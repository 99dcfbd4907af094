apiVersion: v1
kind: Service
metadata:
  {{- include "reins.metadata" (list . "gateway") | nindent 2 }}
  {{- with .Values.gateway.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector:
    {{- include "reins.selector" (list . "gateway") | nindent 4 }}
  ports:
    - name: grpc
      port: {{ int .Values.gateway.service.port }}
      targetPort: grpc
      appProtocol: {{ include "reins.gatewayProtocol" . | quote }}
{{- /* A cluster IP would pin a caller's one connection to one pod. Callers balance each call instead. */}}
{{- range include "reins.workloads" . | fromYamlArray }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "reins.metadata" (list $ .component "headless") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "reins.selector" (list $ .component) | nindent 4 }}
  ports:
    # A sidecar would read a port named `grpc` as plain text.
    - {name: grpc, port: 7443, targetPort: grpc, appProtocol: tls}
    {{- if not .replacement.image }}
    - {name: metrics, port: 9090, targetPort: metrics}
    {{- end }}
{{- end }}
