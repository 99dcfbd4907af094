{{- if eq .Values.postgresql.mode "bundled" }}
{{- $id := list . "postgresql" }}
{{- $settings := .Values.postgresql.bundled }}
{{- $password := include "reins.keptKey" (append $id "password") }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "reins.metadata" $id | nindent 2 }}
  annotations:
    # Stays for as long as the volume does.
    helm.sh/resource-policy: keep
data:
  password: {{ $password }}
  url: {{ printf "postgres://reins:%s@%s/postgres?sslmode=disable" (b64dec $password) (include "reins.host" $id) | b64enc }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "reins.metadata" $id | nindent 2 }}
spec:
  selector:
    {{- include "reins.selector" $id | nindent 4 }}
  ports:
    - {name: postgresql, port: 5432}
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
      # Without the versions, so that an upgrade of Reins does not restart its database.
      labels:
        {{- include "reins.selector" $id | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "reins.podSettings" (list . 999) | nindent 6 }}
      {{- include "reins.placement" .Values.defaults | indent 6 }}
      containers:
        - name: postgresql
          {{- include "reins.containerSettings" (list . $settings.image) | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              # Made under another name, so that an interrupted start leaves no half of a database.
              if [ ! -d "$PGDATA" ]; then
                rm -rf "$PGDATA.new"
                initdb -D "$PGDATA.new" -U reins -E UTF8 --locale C -A scram-sha-256 --pwfile /etc/password/password
                echo "host all all all scram-sha-256" >>"$PGDATA.new/pg_hba.conf"
                mv "$PGDATA.new" "$PGDATA"
              fi
              chmod 700 "$PGDATA"
              exec postgres -h '*' -k /tmp -c max_connections=300
          env:
            - {name: PGDATA, value: /data/postgresql}
          ports:
            - {name: postgresql, containerPort: 5432}
          readinessProbe:
            exec:
              command: [pg_isready, -h, 127.0.0.1, -U, reins, -d, postgres]
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # On SIGTERM the server would wait for the services to disconnect.
            preStop:
              exec:
                command: [pg_ctl, stop, -m, fast]
          resources:
            {{- toYaml $settings.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: password, mountPath: /etc/password, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: password
          secret:
            secretName: {{ include "reins.name" $id }}
            defaultMode: 0440
            items: [{key: password, path: password}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        {{- include "reins.claim" $settings.storage | nindent 8 }}
{{- end }}
