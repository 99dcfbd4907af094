# The run script fills in the image.
apiVersion: v1
kind: Service
metadata: {name: witness}
spec:
  selector: {app: witness}
  ports: [{port: 8080}]
---
apiVersion: v1
kind: Pod
metadata:
  name: witness
  labels: {app: witness}
spec:
  enableServiceLinks: false
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: witness
      image: POOL_IMAGE
      command: [python3, /opt/witness.py, serve]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
      env:
        - {name: REINS_SERVER, value: "reins-gateway:7443"}
        - {name: REINS_CA, value: /etc/reins/ca.crt}
        - {name: REINS_API_KEY, valueFrom: {secretKeyRef: {name: reins-keys, key: admin.key}}}
        - {name: TOKEN, valueFrom: {secretKeyRef: {name: witness, key: token}}}
      volumeMounts: [{name: ca, mountPath: /etc/reins}]
  volumes: [{name: ca, configMap: {name: reins-ca}}]
