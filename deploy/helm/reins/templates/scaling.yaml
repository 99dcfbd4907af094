{{- range include "reins.workloads" . | fromYamlArray }}
{{- $id := list $ .component }}
{{- if .disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "reins.metadata" $id | nindent 2 }}
spec:
  maxUnavailable: {{ .disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "reins.selector" $id | nindent 6 }}
{{- end }}
{{- with .autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "reins.metadata" $id | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "reins.name" $id }}}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    {{- with .cpuPercent }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int . }}}
    {{- end }}
    {{- with .callsInFlight }}
    - type: Pods
      pods:
        metric: {name: reins_executor_calls_in_flight}
        target: {type: AverageValue, averageValue: "{{ int . }}"}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
