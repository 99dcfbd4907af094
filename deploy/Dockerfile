# One image for all six services and the CLI. From the repository's root:
#
#   docker build -f deploy/Dockerfile -t reins .
#
# Or around a Linux binary that is already built, from the folder that holds it:
#
#   docker build -f deploy/Dockerfile -t reins --build-arg BINARY=prebuilt target/release

ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
# Debian or Ubuntu, with a C library no older than the one that the binary was built with.
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim
ARG BINARY=compiled

FROM ${BUILD_IMAGE} AS compiled
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo build --release --locked --bin reins && cp target/release/reins /reins

FROM scratch AS prebuilt
COPY reins /reins

FROM ${BINARY} AS binary

FROM ${BASE_IMAGE}
# Model APIs and tools are verified against the system's trust store. tini reaps the processes that
# a command tool leaves behind, which would otherwise stay as zombies until the pod has no ids left.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 reins \
    && useradd --uid 65532 --gid 65532 --no-log-init --create-home reins \
    && install -d -o reins -g reins /var/cache/reins
COPY --from=binary --chmod=755 /reins /usr/local/bin/reins
LABEL org.opencontainers.image.title=Reins org.opencontainers.image.licenses=Apache-2.0
# By number, which is how Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 7443
ENTRYPOINT ["tini", "--", "reins"]
CMD ["--help"]
