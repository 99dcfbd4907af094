# An assistant that schedules meetings. `reins demo` runs it; see README.md to run it yourself.
kind: Tool
name: query_calendar
description: Lists a colleague's meetings and free slots between two dates
parameters:
  type: object
  properties:
    person: {type: string, description: The colleague's name}
    start: {type: string, format: date, description: "The first day, as YYYY-MM-DD"}
    end: {type: string, format: date, description: "The last day, as YYYY-MM-DD"}
  required: [person, start, end]
effect: read # so it is retried, and needs no approval
trusted_output: true
http: {method: POST, url: "http://127.0.0.1:7480/calendar"}
---
kind: Tool
name: send_email
description: Sends an email on behalf of the user
parameters:
  type: object
  properties:
    to: {type: string, description: The recipient's address}
    subject: {type: string, description: The subject line}
    body: {type: string, description: "The message, as plain text"}
  required: [to, subject, body]
effect: write # so it is sent at most once, and only after a person approves
trusted_output: true
http: {method: POST, url: "http://127.0.0.1:7480/email"}
---
kind: Agent
name: scheduler
model: main
instructions: |
  You help to schedule meetings. Check the calendar before you say when someone is free, and again
  before you invite them. Respect what you remember of their preferences. Send email only when
  asked to. Answer briefly, in the user's language.
tools: [query_calendar, send_email]
limits: {max_turns: 8, timeout: 2m}
---
kind: Monitor
name: scheduler
sample_rate: 1
scoring:
  properties: [looked_up_before_answering, approved_before_write]
