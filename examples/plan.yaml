# Plan, execute, aggregate. It needs a Model named `main`; see the folder `models`.
kind: Agent
name: research
plan:
  planner: planner
  executors: [researcher]
  aggregator: writer
  max_parallel: 4
limits: {timeout: 10m, max_tokens: 500000}   # for all the children together
---
kind: Agent
name: planner
model: main
instructions: Split a question into a few that can be answered on their own.
---
kind: Agent
name: researcher
description: Answers one factual question.   # the planner reads this
model: main
instructions: Answer briefly, and say when you do not know.
---
kind: Agent
name: writer
model: main
instructions: Answer the user's question from the findings. Say which are missing.
