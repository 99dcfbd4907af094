{{- if not .Values.keys.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "reins.metadata" (list . "keys") | nindent 2 }}
  annotations:
    # The database outlives the release, and cannot be used without these.
    helm.sh/resource-policy: keep
data:
  {{- range list "admin.key" "audit.key" "secrets.key" }}
  {{ . }}: {{ include "reins.keptKey" (list $ "keys" .) }}
  {{- end }}
{{- end }}
