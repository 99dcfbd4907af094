# What `record` stores. Nothing here has an address, so the run can be finished on any machine.
kind: Model
name: main
api: scripted
script:
  - input: report
    replies:
      - calls: [{name: file_report, arguments: {}}]
      - text: "The office says: {{result}}"
  - replies:
      - text: Good day
---
kind: Tool
name: file_report
description: Files the report, which takes the stored secret
parameters: {type: object}
command: [sh, -c, 'test "$TOKEN" = kept-secret && printf filed']
env: {TOKEN: "${secret:token}"}
---
kind: Agent
name: clerk
model: main
instructions: You file reports.
tools: [file_report]
