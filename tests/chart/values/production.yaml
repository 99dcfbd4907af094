# Everything that can be external, each at an address of its own.
image: {repository: registry.example.com/reins, tag: "1.2", pullSecrets: [registry]}
gateway:
  hosts: [reins.example.com, 192.0.2.7]
  oidc: {issuer: "https://login.example.com", audience: reins, clientId: console, existingSecret: console-client}
  route:
    enabled: true
    parentRefs: [{name: public, namespace: ingress}]
    hostnames: [reins.example.com]
    caConfigMap: mesh-ca
runtime:
  databaseSecret: runtime-database
  env: {REINS_MAX_AUDIT_BACKLOG: 5000000}
memory: {replicas: 2}
pools:
  default:
    autoscaling: {enabled: true}
  reports:
    image: registry.example.com/reins-reports:1.0
    serviceAccount: {name: reports, mountToken: true}
    volumes: [{name: archive, persistentVolumeClaim: {claimName: archive}}]
    volumeMounts: [{name: archive, mountPath: /archive}]
    autoscaling: {enabled: true, maxReplicas: 20, cpuPercent: 0, callsInFlight: 8}
    egress: [{to: [{ipBlock: {cidr: 10.1.0.9/32}}]}]
  offline: {egress: []}
keys: {existingSecret: own-keys}
tls: {issuer: cert-manager}
postgresql: {mode: external, existingSecret: database, caSecret: database-ca}
qdrant: {mode: external, url: "https://qdrant.example.com:6334", existingSecret: vectors}
embedding: {hub: "https://mirror.example.com"}
telemetry:
  otlpEndpoint: http://collector.monitoring:4318
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
networkPolicy:
  clients:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}
  egress:
    models: [{to: [{ipBlock: {cidr: 10.1.0.1/32}}]}]
    tools: [{to: [{ipBlock: {cidr: 10.1.0.2/32}}]}]
    jwks: [{to: [{ipBlock: {cidr: 10.1.0.3/32}}]}]
    webhooks: [{to: [{ipBlock: {cidr: 10.1.0.4/32}}]}]
    classifiers: [{to: [{ipBlock: {cidr: 10.1.0.5/32}}]}]
    embedding: [{to: [{ipBlock: {cidr: 10.1.0.6/32}}]}]
