{{- if or .Values.definitions .Values.secrets }}
{{- $id := list . "apply" }}
{{- with .Values.definitions }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "reins.metadata" (list $ "apply" "definitions") | nindent 2 }}
data:
  definitions.yaml: |
    {{- range . }}
    ---
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "reins.metadata" $id | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation
    helm.sh/hook-output-log-policy: hook-failed
spec:
  activeDeadlineSeconds: {{ int .Values.applyJob.timeoutSeconds }}
  ttlSecondsAfterFinished: 86400
  podFailurePolicy:
    rules:
      # Bad input, which a second try would not mend.
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
  template:
    metadata:
      labels:
        {{- include "reins.labels" $id | nindent 8 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "reins.podSettings" (list . 65532) | nindent 6 }}
      {{- include "reins.placement" .Values.defaults | indent 6 }}
      containers:
        - name: apply
          {{- include "reins.containerSettings" (list . (include "reins.image" .)) | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              # A certificate from a public CA comes with no ca.crt.
              if [ -s /etc/reins/ca/ca.crt ]; then export REINS_CA=/etc/reins/ca/ca.crt; fi
              until reins status >/dev/null; do echo "waiting for the mesh"; sleep 2; done
              # During an upgrade, an old pod may still answer, which lacks a new file or a new pool.
              patiently() {
                while :; do
                  said=$(reins "$@" 2>&1) && status=0 || status=$?
                  printf '%s\n' "$said"
                  case $said in *"No such file"* | *"there is no pool"*) sleep 2 ;; *) return $status ;; esac
                done
              }
              {{- range $name, $secret := .Values.secrets }}
              patiently secrets set '{{ $name }}' --from-file '/etc/reins/secrets/{{ $name }}' --host '{{ join "," $secret.hosts }}'
              {{- end }}
              {{- if .Values.definitions }}
              patiently apply -f /etc/reins/definitions/definitions.yaml
              {{- end }}
          env:
            - name: REINS_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ include "reins.keysSecret" . | quote }}, key: admin.key}
            {{- if .Values.gateway.publicTlsSecret }}
            - {name: REINS_SERVER_NAME, value: {{ first .Values.gateway.hosts | quote }}}
            {{- end }}
            - {name: REINS_SERVER, value: "{{ include "reins.host" (list . "gateway") }}:{{ int .Values.gateway.service.port }}"}
          resources:
            {{- toYaml .Values.applyJob.resources | nindent 12 }}
          volumeMounts:
            - {name: ca, mountPath: /etc/reins/ca, readOnly: true}
            {{- if .Values.definitions }}
            - {name: definitions, mountPath: /etc/reins/definitions, readOnly: true}
            {{- end }}
      volumes:
        - name: ca
          secret:
            secretName: {{ .Values.gateway.publicTlsSecret | default (include "reins.name" (list . "gateway-tls")) | quote }}
            optional: {{ not (empty .Values.gateway.publicTlsSecret) }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- if .Values.definitions }}
        - name: definitions
          configMap: {name: {{ include "reins.name" (list . "apply-definitions") }}}
        {{- end }}
{{- end }}
