# What `record` stores. No address here is ever called, so the runs can be finished on any machine.
kind: Model
name: main
api: scripted
script:
  - input: Call file_report
    replies: [{calls: [{name: file_report, arguments: {}}]}, {text: "The office says: {{result}}"}]
  - input: Call file_later
    replies: [{calls: [{name: file_later, arguments: {}}]}, {text: "The office says: {{result}}"}]
  - input: Call fax_report
    replies: [{calls: [{name: fax_report, arguments: {}}]}, {text: "The office says: {{result}}"}]
  - input: Call open_drawer
    replies: [{calls: [{name: open_drawer, arguments: {}}]}, {text: "The office says: {{result}}"}]
  - input: Call read_calendar
    replies: [{calls: [{name: read_calendar, arguments: {}}]}, {text: "The office says: {{result}}"}]
  - input: Ask me
    replies:
      - calls: [{name: ask_user, arguments: {question: What became of it?}}]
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
timeout: 10s
---
kind: Tool
name: file_later
description: Files the report once someone has approved it, while the conversation goes on
parameters: {type: object}
command: [printf, filed]
defer_approval: true
---
kind: Tool
name: fax_report
description: Never says whether the report was sent
parameters: {type: object}
command: [sleep, "60"]
timeout: 1s
approval: never
---
kind: Tool
name: read_calendar
description: Reads the user's own calendar
effect: read
parameters: {type: object}
http:
  method: GET
  url: https://calendar.invalid/events
  oauth:
    client_id: clerk
    authorization_url: https://calendar.invalid/authorize
    token_url: https://calendar.invalid/token
    redirect_url: https://office.invalid/back
---
kind: Agent
name: clerk
model: main
variables: {type: object, properties: {office: {type: string}}}
instructions: You file reports.
tools: [file_report, file_later, fax_report, read_calendar, ask_user]
client_tools: true
knowledge: [rules]
---
kind: Budget
name: each-user
per: user
max_tokens_per_day: 200000
---
kind: Schedule
name: morning
cron: "0 7 * * *"
time_zone: Asia/Shanghai
agent: clerk
input: Hello
---
kind: Trigger
name: mail
agent: clerk
secret: mail-key
---
kind: Webhook
name: alerts
url: https://office.invalid/alerts
events: [alert.changed]
secret: alerts-key
