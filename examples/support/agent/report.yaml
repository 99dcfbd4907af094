kind: Agent
name: reporter
model: main
instructions: You write short reports for the staff of a tea shop. Amounts are in euros.
tools: [list_refunds]
---
kind: Schedule
name: nightly-report
cron: "0 2 * * *"
time_zone: Europe/Berlin
agent: reporter
input: Report on the refunds of the last 24 hours.
roles: [user, staff]
---
kind: Webhook
name: reports
url: http://127.0.0.1:7482/
events: [run.ended]
agents: [reporter]
content: true # or the event would not carry the report
secret: hook-key
