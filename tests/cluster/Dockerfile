# A pool's own image: Reins, and a tool with the interpreter that it needs. The witness runs from it too.
ARG REINS_IMAGE
FROM ${REINS_IMAGE}
USER 0
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/*
COPY --chmod=644 probe.py witness.py /opt/
USER 65532:65532
