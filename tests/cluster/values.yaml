# The chart's defaults, with a second pool and agents that call the witness. The run script adds images.

# Small enough for one node with two cores.
defaults:
  resources:
    requests: {cpu: 10m}
embedding: {model: "off"}

pools:
  own: {}

networkPolicy:
  monitoring: &witness
    - podSelector: {matchLabels: {app: witness}}
  egress:
    tools: [{to: *witness}]

secrets:
  witness: {existingSecret: witness, key: token, usedBy: [tools], hosts: [witness]}

definitions:
  - kind: Tool
    name: probe
    description: Says which pod it ran in, and what its sandbox allowed
    effect: read
    pool: own
    command: [python3, /opt/probe.py]
  - kind: Tool
    name: write
    description: Adds one line to the witness's ledger
    effect: write
    approval: never
    http: {url: "http://witness:8080/write", secret: witness}
  - kind: Tool
    name: write_if_approved
    description: Adds one line to the witness's ledger, once a person has approved it
    http: {url: "http://witness:8080/write", secret: witness}
  - kind: Tool
    name: hold
    description: Answers only once the witness is told to release it
    effect: read
    timeout: 5m
    http: {url: "http://witness:8080/hold", secret: witness}

  - kind: Model
    name: scripted
    api: scripted
    script:
      - input: ^probe$
        replies:
          - &probe {calls: [{name: probe}]}
          - text: "{{result}}"
      - input: ^held$
        replies:
          - calls: [{name: write, arguments: {key: held}}]
          - calls: [{name: hold, arguments: {key: held}}]
          - text: released
      - input: ^approved$
        replies:
          - calls: [{name: write_if_approved, arguments: {key: approved}}]
          - text: "{{result}}"
      - input: ^recall$
        replies:
          - text: "{{history}}"
      - replies:
          - *probe
          - calls: [{name: write, arguments: {key: "{{input}}", pod: "{{result.pod}}"}}]
          - {text: "{{result}}", delay: 500ms}
  - kind: Agent
    name: writer
    model: scripted
    tools: [probe, write, write_if_approved, hold]
    limits: {timeout: 10m}
