# The mesh on one Docker host, with PostgreSQL and Qdrant. See docs/deploying.md.
name: reins

x-service: &service
  image: ${REINS_IMAGE:-reins:local}
  restart: unless-stopped
  read_only: true
  tmpfs: ["/tmp:exec,mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 55s
  networks: [mesh, data]
  depends_on:
    setup: {condition: service_completed_successfully}
  healthcheck:
    test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/9090 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && grep -q '^HTTP/1.. 200' <&3
    interval: 5s
    start_period: 60s

x-settings: &settings
  REINS_TLS_DIR: /etc/reins
  REINS_METRICS_LISTEN: 0.0.0.0:9090
  REINS_PRIVATE_NETWORKS: ${REINS_PRIVATE_NETWORKS:-}

x-stateful-settings: &stateful-settings
  <<: *settings
  REINS_DATABASE: postgres://reins:${POSTGRES_PASSWORD:?}@postgresql/reins?sslmode=disable
  REINS_EMBEDDING_CACHE: /var/cache/reins
  REINS_PEERS: >-
    runtime=runtime:7443 tool-registry=tool-registry:7443 tool-executor=tool-executor:7443
    memory=memory:7443 evaluator=evaluator:7443

services:
  # Gives each service a volume with its own certificate and keys. Each `up` renews what is due.
  setup:
    image: ${REINS_IMAGE:-reins:local}
    build: {context: .., dockerfile: deploy/Dockerfile}
    # New volumes belong to root.
    user: "0"
    network_mode: none
    entrypoint: [sh, -ec]
    command:
      - |
        umask 077
        cd /keys
        reins certs init --dir . --host gateway
        for key in gateway/admin.key gateway/audit.key runtime/secrets.key; do
          [ -s "$$key" ] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$$key"
        done
        cp runtime/secrets.key tool-registry/
        chown -R 65532:65532 */
    volumes:
      - authority:/keys
      - gateway:/keys/gateway
      - runtime:/keys/runtime
      - tool-registry:/keys/tool-registry
      - tool-executor:/keys/tool-executor
      - memory:/keys/memory
      - evaluator:/keys/evaluator

  gateway:
    <<: *service
    command: [serve, gateway]
    environment:
      <<: *stateful-settings
      REINS_ADMIN_KEY_FILE: /etc/reins/admin.key
    volumes: ["gateway:/etc/reins:ro"]
    ports: ["127.0.0.1:${REINS_PORT:-7443}:7443"]

  runtime:
    <<: *service
    command: [serve, runtime]
    environment:
      <<: *stateful-settings
      REINS_SECRETS_KEY_FILE: /etc/reins/secrets.key
    volumes: ["runtime:/etc/reins:ro"]

  tool-registry:
    <<: *service
    command: [serve, tool-registry]
    environment:
      <<: *stateful-settings
      REINS_SECRETS_KEY_FILE: /etc/reins/secrets.key
    volumes: ["tool-registry:/etc/reins:ro", "registry-models:/var/cache/reins"]

  tool-executor:
    <<: *service
    command: [serve, tool-executor]
    environment:
      <<: *settings
      REINS_SANDBOX_DISK: 1Gi
    tmpfs: ["/tmp:exec,mode=1777,size=1g"]
    volumes: ["tool-executor:/etc/reins:ro"]
    # Tools have no way to the databases.
    networks: [mesh]

  memory:
    <<: *service
    command: [serve, memory]
    environment:
      <<: *stateful-settings
      REINS_QDRANT_URL: http://qdrant:6334
    volumes: ["memory:/etc/reins:ro", "memory-models:/var/cache/reins"]

  evaluator:
    <<: *service
    command: [serve, evaluator]
    environment: *stateful-settings
    volumes: ["evaluator:/etc/reins:ro"]

  postgresql:
    image: docker.io/library/postgres:17-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: reins
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it, and keep it for the next start}
    volumes: ["postgresql:/var/lib/postgresql/data"]
    networks: [data]

  qdrant:
    image: docker.io/qdrant/qdrant:v1.18.3
    restart: unless-stopped
    environment:
      QDRANT__TELEMETRY_DISABLED: "true"
    volumes: ["qdrant:/qdrant/storage"]
    networks: [data]

networks:
  mesh:
  data: {internal: true}

volumes:
  authority:
  gateway:
  runtime:
  tool-registry:
  tool-executor:
  memory:
  evaluator:
  registry-models:
  memory-models:
  postgresql:
  qdrant:
