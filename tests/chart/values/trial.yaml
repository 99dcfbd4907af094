# Everything that can be bundled.
image: {repository: registry.example.com/reins}
memory: {replicas: 2}
qdrant: {mode: bundled}
embedding:
  volume: {persistentVolumeClaim: {claimName: models}}
secrets:
  openai: {existingSecret: model-keys, key: openai, usedBy: [models], hosts: [api.openai.com]}
  crm: {existingSecret: tool-keys, key: crm, usedBy: [tools], hosts: [crm.example.com]}
  proxy: {existingSecret: proxy, key: token, usedBy: [models, tools], hosts: [proxy.example.com]}
definitions:
  - {kind: Model, name: main, api: openai-chat, model: some-model, secret: openai,
     base_url: "https://api.openai.com/v1"}
  - {kind: Agent, name: assistant, model: main, instructions: "安排会议.\nBe {{brief}}."}
