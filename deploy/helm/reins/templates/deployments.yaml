{{- range $member := include "reins.workloads" . | fromYamlArray }}
{{- $id := list $ .component }}
{{- $mounts := include "reins.mounts" (list $ .) | fromYamlArray }}
{{- $withdrawSeconds := 5 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reins.metadata" $id | nindent 2 }}
spec:
  {{- if not .autoscaling.enabled }}
  replicas: {{ int .replicas }}
  {{- end }}
  # Lets callers find a new pod in DNS before an old one stops.
  minReadySeconds: 5
  strategy:
    {{- if .keepsVectors }}
    # The embedded Qdrant has one writer.
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "reins.selector" $id | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "reins.labels" $id | fromYaml) .podLabels | toYaml | nindent 8 }}
      {{- with .podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .serviceAccount.name | default (include "reins.name" $id) | quote }}
      automountServiceAccountToken: {{ .serviceAccount.mountToken }}
      {{- include "reins.podSettings" (list $ 65532) | nindent 6 }}
      # The runtime drains twice: its calls, and then its runs.
      terminationGracePeriodSeconds: {{ add $withdrawSeconds (mul 2 (int .drainSeconds)) 5 }}
      {{- include "reins.placement" . | indent 6 }}
      topologySpreadConstraints:
        {{- with .topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "reins.selector" $id | nindent 14 }}
        {{- end }}
      containers:
        - name: {{ .service }}
          {{- include "reins.containerSettings" (list $ (coalesce .replacement.image .image (include "reins.image" $))) | nindent 10 }}
          {{- if .replacement.image }}
          ports:
            - {name: grpc, containerPort: 7443}
          # The kubelet has no client certificate with which to ask for gRPC health.
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
          {{- else }}
          args: [serve, {{ .service }}]
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          # Holds while the service waits for its database, so that waiting causes no restart.
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- end }}
          lifecycle:
            # Go on serving while the pod is withdrawn from its Services.
            preStop: {sleep: {seconds: {{ $withdrawSeconds }}}}
          env:
            {{- range $name, $value := merge (include "reins.env" (list $ .) | fromYaml) .env }}
            - name: {{ quote $name }}
              {{- if kindIs "map" $value }}
              valueFrom: {{ toJson $value.valueFrom }}
              {{- else }}
              {{- /* Helm would print a large number as 1e+06. */}}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
              {{- end }}
            {{- end }}
          resources:
            {{- toYaml .resources | nindent 12 }}
          volumeMounts:
            {{- range $mounts }}
            - {name: {{ .name }}, mountPath: {{ .path }}, readOnly: {{ not .writable }}}
            {{- end }}
            {{- with .volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- range $mounts }}
        - name: {{ .name }}
          {{- toYaml .source | nindent 10 }}
        {{- end }}
        {{- with .volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if not .serviceAccount.name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "reins.metadata" $id | nindent 2 }}
  {{- with .serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- if and .keepsVectors $.Values.qdrant.embedded.storage.size }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "reins.metadata" (append $id "vectors") | nindent 2 }}
spec:
  {{- include "reins.claim" $.Values.qdrant.embedded.storage | nindent 2 }}
{{- end }}
{{- end }}
