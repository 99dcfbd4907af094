{{- with .Values.telemetry.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- $metadata := include "reins.metadata" (list $ "metrics") | fromYaml }}
  {{- mergeOverwrite $metadata (dict "labels" .labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "reins.releaseSelector" $ | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .interval }}
      relabelings:
        - {targetLabel: job, replacement: reins}
{{- end }}
{{- end }}
