apiVersion: v2
name: reins
description: A self-hosted harness for LLM agents, as a mesh of gRPC services
type: application
version: 0.2.0
appVersion: 0.2.0
# For the `sleep` action of a pod's preStop hook.
kubeVersion: ">=1.30.0-0"
keywords: [llm, agents, grpc]
