{{- if eq .Values.qdrant.mode "bundled" }}
{{- $id := list . "qdrant" }}
{{- $settings := .Values.qdrant.bundled }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "reins.metadata" $id | nindent 2 }}
data:
  api-key: {{ include "reins.keptKey" (append $id "api-key") }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "reins.metadata" $id | nindent 2 }}
spec:
  selector:
    {{- include "reins.selector" $id | nindent 4 }}
  ports:
    - {name: grpc, port: 6334}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "reins.metadata" $id | nindent 2 }}
spec:
  serviceName: {{ include "reins.name" $id }}
  replicas: 1
  selector:
    matchLabels:
      {{- include "reins.selector" $id | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "reins.selector" $id | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "reins.podSettings" (list . 1000) | nindent 6 }}
      {{- include "reins.placement" .Values.defaults | indent 6 }}
      containers:
        - name: qdrant
          {{- include "reins.containerSettings" (list . $settings.image) | nindent 10 }}
          env:
            - {name: QDRANT__STORAGE__STORAGE_PATH, value: /data/storage}
            - {name: QDRANT__STORAGE__SNAPSHOTS_PATH, value: /data/snapshots}
            - {name: QDRANT_INIT_FILE_PATH, value: /tmp/initialized}
            - {name: QDRANT__TELEMETRY_DISABLED, value: "true"}
            - name: QDRANT__SERVICE__API_KEY
              valueFrom:
                secretKeyRef: {name: {{ include "reins.name" $id }}, key: api-key}
          ports:
            - {name: http, containerPort: 6333}
            - {name: grpc, containerPort: 6334}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          resources:
            {{- toYaml $settings.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        {{- include "reins.claim" $settings.storage | nindent 8 }}
{{- end }}
