# The Python memory service and tool executor. From the repository's root:
#
#   docker build -f examples/services/Dockerfile -t reins-memory .
#   docker build -f examples/services/Dockerfile -t reins-executor --build-arg SERVICE=executor .

# Debian or Ubuntu, with Python 3.11 or later in it or in its packages.
ARG BASE_IMAGE=docker.io/library/python:3.12-slim
FROM ${BASE_IMAGE}
RUN python3 -m venv /opt/venv 2>/dev/null || { apt-get update \
    && apt-get install -y --no-install-recommends python3-venv ca-certificates \
    && rm -rf /var/lib/apt/lists/* && python3 -m venv --clear /opt/venv; }
ENV PATH=/opt/venv/bin:$PATH
WORKDIR /opt/service
COPY LICENSE /opt/reins/
COPY proto/reins /opt/reins/proto/reins
COPY clients/python /opt/reins/clients/python
RUN pip install --no-cache-dir /opt/reins/clients/python
COPY examples/services/executor.py ./
COPY examples/services/memory memory
ARG SERVICE=memory
ENV SERVICE=${SERVICE}
USER 65532:65532
EXPOSE 7443
CMD ["sh", "-c", "exec python -m \"$SERVICE\""]
