# Only image.repository is required. values.schema.json refuses a key that is not described here.

image:
  # Where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  # sha256:..., in place of the tag.
  digest: ""
  # These two apply to every image of the release.
  pullPolicy: IfNotPresent
  pullSecrets: []

# The start of every object's name. If empty, the release's name, with `-reins` if it lacks that word.
fullnameOverride: ""
# The cluster's DNS suffix.
clusterDomain: cluster.local
# Listen on IPv6 as well as IPv4, for a cluster whose pods have IPv6 addresses.
ipv6: false
# Give each pod a fixed user and group. Turn it off on OpenShift, which assigns its own.
setUserIds: true
# The private CIDR blocks that any tenant's tools, models and webhooks may reach. Allow them under
# networkPolicy.egress too.
privateNetworks: []

# ------------------------------------------------------------------------------------ services

# What each service and pool gets, unless it sets the same key. Maps are merged; lists are replaced.
defaults:
  # Ignored with autoscaling.
  replicas: 1
  # Another build of Reins, or an image built on one, as REPOSITORY:TAG.
  image: ""
  # Further settings, as `reins serve SERVICE --help` lists them. A value is text, a number, or
  # {valueFrom: ...}.
  env: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  # The size of /tmp, the one writable folder. Command tools work in it.
  tmpSize: 1Gi
  # As in a pod's spec.
  volumes: []
  volumeMounts: []
  serviceAccount:
    # An existing account. If empty, the chart makes one with no rights.
    name: ""
    # For the account that the chart makes, such as a cloud's workload identity.
    annotations: {}
    # Reins never calls the Kubernetes API, but a tool might.
    mountToken: false
  # How long calls in progress may take to finish when a pod stops.
  drainSeconds: 25
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 10
    # The target, as a percentage of the CPU request. It needs metrics-server; 0 leaves CPU out.
    cpuPercent: 70
    # For a pool: the target of reins_executor_calls_in_flight in each pod. It needs an adapter that
    # serves that metric, such as prometheus-adapter; 0 leaves it out.
    callsInFlight: 0
  # Your own implementation in place of the built-in one. Set the image or the address.
  replacement:
    # The chart runs it with the service's certificate and settings, and with no arguments.
    image: ""
    # HOST:PORT of one that you run yourself. The chart still issues its certificate.
    address: ""
    # With an address: where it is, as NetworkPolicy peers. If empty, anywhere.
    peers: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # If empty, replicas prefer different nodes.
  topologySpreadConstraints: []
  priorityClassName: ""

gateway:
  replicas: 2
  # The Service that clients use.
  service:
    type: ClusterIP
    port: 7443
    # What proxies are told of the port. If empty, `kubernetes.io/h2c` with a route, and else `tls`.
    appProtocol: ""
    annotations: {}
  # Names and addresses under which clients reach the gateway, besides its Services and localhost.
  hosts: []
  # A kubernetes.io/tls Secret to show to clients in place of the mesh's certificate.
  publicTlsSecret: ""
  # The other sites whose pages may call the API from a browser, such as https://app.example.com.
  allowedOrigins: []
  # Accept JWTs from this issuer, for this audience. Claims are set with REINS_OIDC_* in `env`.
  oidc:
    issuer: ""
    audience: ""
    # The client as which the console signs people in. Its redirect URL is https://HOST/console/.
    clientId: ""
    # A Secret whose `client-secret` is that client's, unless it is a public client.
    existingSecret: ""
  # An HTTPRoute, and a BackendTLSPolicy because the gateway speaks only TLS. Needs Gateway API 1.4.
  route:
    enabled: false
    # The Gateways to attach to, as in [{name: public, namespace: ingress}].
    parentRefs: []
    hostnames: []
    # A ConfigMap whose ca.crt verifies the gateway. The chart makes one if it issues the certificate.
    caConfigMap: ""

runtime:
  replicas: 2
  # Each service but the executors takes this key: a Secret whose `url` replaces
  # postgresql.existingSecret, so that the service can have a role of its own.
  databaseSecret: ""

toolRegistry:
  replicas: 2
  # Room for the embedding model, which is loaded on first use.
  resources:
    limits: {memory: 2Gi}

memory:
  # More than one needs a Qdrant server.
  replicas: 1
  resources:
    requests: {memory: 512Mi}
    limits: {memory: 2Gi}

evaluator: {}

# Executors, by pool. A Tool names its `pool`, or runs in `default`. Besides the keys of `defaults`,
# a pool takes `egress`, which replaces networkPolicy.egress.tools for it.
#
#   reports:
#     image: registry.example.com/reins-reports:1.0
#     autoscaling: {enabled: true, maxReplicas: 20}
#     egress: []
pools:
  default: {}

# ------------------------------------------------------------------------------------- content

# Agents, models, tools and other resources, as in a file for `reins apply`. A Job applies them to
# the tenant `default` after each install and upgrade. One that you remove here is not deleted.
#
#   - {kind: Model, name: main, api: anthropic, model: some-model, secret: anthropic,
#      base_url: "https://api.anthropic.com/v1"}
#   - {kind: Agent, name: assistant, model: main, instructions: You help to schedule meetings.}
definitions: []

# Reins secrets whose values are in existing Kubernetes Secrets, and the hosts that may receive them.
# `usedBy` decides which pods mount one: the registry's for `tools`, and the runtime's for `models`
# and for `signing`, which is the key of a Webhook or a Trigger. A Trigger's has `hosts: [trigger]`.
#
#   anthropic: {existingSecret: model-keys, key: anthropic, usedBy: [models], hosts: [api.anthropic.com]}
secrets: {}

# The Job that applies those two.
applyJob:
  # How long it may take, including its wait for the mesh.
  timeoutSeconds: 280
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

# ----------------------------------------------------------------------- keys and certificates

keys:
  # A Secret with admin.key, audit.key and secrets.key, each from `openssl rand -hex 32`. If empty,
  # the chart makes one, and keeps it through upgrades and after an uninstall.
  existingSecret: ""

tls:
  # `chart` or `cert-manager`.
  issuer: chart
  chart:
    # The CAs, under names of your choice. All are trusted and the first one signs. To replace one,
    # upgrade three times: [first, second], [second, first], [second].
    authorities: [first]
    # How long a service's certificate lasts. An upgrade renews one with under a third of that left.
    days: 365
    # Change this to renew every service's key and certificate now.
    revision: 1
  certManager:
    # An issuer that serves only this mesh and fills in ca.crt, as in {kind: Issuer, name: mesh}.
    # If empty, the chart sets up a private CA.
    issuerRef: {}
    duration: 2160h
    renewBefore: 720h

# ------------------------------------------------------------------------------------- storage

postgresql:
  # `bundled` is one pod with no backups or TLS, for a trial. Use `external` otherwise.
  mode: bundled
  # For `external`: a Secret whose `url` is postgres://USER:PASSWORD@HOST/DATABASE?sslmode=...
  existingSecret: ""
  # For `external`: a Secret whose ca.crt is mounted at /etc/reins/postgresql/ca.crt, for `sslrootcert`.
  caSecret: ""
  bundled:
    # It needs initdb and postgres on its PATH, and a user with the id 999.
    image: docker.io/library/postgres:17-bookworm
    storage: {size: 8Gi, className: ""}
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {memory: 1Gi}

qdrant:
  # `embedded` in a single memory replica, `bundled` as one pod for a trial, or `external`.
  mode: embedded
  # For `external`: the gRPC address, as in https://qdrant.example.com:6334.
  url: ""
  # For `external`: a Secret whose `api-key` is the server's key.
  existingSecret: ""
  embedded:
    # With an empty size there is no volume, and vectors are made again at each start.
    storage: {size: 4Gi, className: ""}
  bundled:
    image: docker.io/qdrant/qdrant:v1.18.3-unprivileged
    storage: {size: 4Gi, className: ""}
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {memory: 2Gi}

# How memory and the tool registry search by meaning. Until a model is there, they search by words.
embedding:
  # A name on the hub, a folder in `volume`, a name that `url` knows, or "off". If empty, the
  # built-in default, or with `volume` the top of that volume.
  model: ""
  # A mirror of the Hugging Face hub. Each pod downloads the model when it starts.
  hub: ""
  # A volume that holds the model, as in {persistentVolumeClaim: {claimName: models}}.
  volume: {}
  # An OpenAI-compatible API, and a Secret whose `api-key` is its key.
  url: ""
  existingSecret: ""

# ---------------------------------------------------------------------- telemetry and network

telemetry:
  # An OTLP collector for traces, and `http/protobuf` or `grpc`.
  otlpEndpoint: ""
  otlpProtocol: http/protobuf
  # For the Prometheus operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}

networkPolicy:
  # Deny everything to and from the release's pods, but for the mesh's own calls and what follows.
  enabled: true
  # Who may call the gateway, as NetworkPolicy peers. If empty, anyone.
  clients: []
  # Who may read metrics. If empty, nobody.
  monitoring:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Lists of NetworkPolicy egress rules, by purpose. An empty list allows nothing.
  egress:
    # Every pod. Name servers differ between clusters, so this is by port alone.
    dns:
      - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # The runtime. The default is HTTPS to public addresses.
    models: &public-https
      - ports: [{port: 443}]
        to:
          - ipBlock:
              cidr: 0.0.0.0/0
              except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
          - ipBlock: {cidr: "2000::/3"}
    # Executors, for tools, MCP servers and the OAuth servers of both.
    tools: *public-https
    # The gateway, if gateway.oidc.issuer is set, for the issuer's keys and its token endpoint.
    jwks: *public-https
    # The gateway.
    webhooks: *public-https
    # The gateway and the registry, for a Policy that names a classifier.
    classifiers: []
    # Memory and the registry, unless the model is "off" or in a volume.
    embedding: *public-https
    # Every service, if telemetry.otlpEndpoint is set.
    telemetry:
      - ports: [{port: 4317}, {port: 4318}]
    # Every service but the executors, if PostgreSQL is external.
    postgresql:
      - ports: [{port: 5432}]
    # Memory, if Qdrant is external.
    qdrant:
      - ports: [{port: 6334}]
