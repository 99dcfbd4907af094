kind: Model
name: main
api: scripted
accepts: [image]
script:
  - {input: ^fail, replies: [{text: out of order, error: refused}]}
  - {input: ^history, replies: [{text: "{{history}}"}]}
  - {input: ^plan, replies: [{text: "{{instructions}}"}]}
  - input: ^delegate
    replies: [{calls: [{name: helper, arguments: {task: "call stamp text=child"}}]}, {text: "{{result}}"}]
  - input: ^ask
    replies:
      - calls: [{name: ask_user, arguments: {question: Which size?, choices: [S, M]}}]
      - text: "{{result}}"
  - input: ^both stamp stamp
    replies: [{calls: [{name: stamp, arguments: {text: one}}, {name: stamp, arguments: {text: two}}]}, {text: "{{results}}"}]
  - input: ^both stamp note
    replies: [{calls: [{name: stamp, arguments: {text: one}}, {name: note, arguments: {text: two}}]}, {text: "{{results}}"}]
  - input: ^both note note
    replies: [{calls: [{name: note, arguments: {text: one}}, {name: note, arguments: {text: two}}]}, {text: "{{results}}"}]
  - input: ^both greet note
    replies: [{calls: [{name: greet, arguments: {text: one}}, {name: note, arguments: {text: two}}]}, {text: "{{results}}"}]
  - input: ^call stamp text=(.*)
    replies: [{text: Let me see., calls: [{name: stamp, arguments: {text: "{{1}}"}}]}, {text: "{{result}}"}]
  - input: ^call note text=(.*)
    replies: [{text: Let me see., calls: [{name: note, arguments: {text: "{{1}}"}}]}, {text: "{{result}}"}]
  - input: ^call shout text=(.*)
    replies: [{text: Let me see., calls: [{name: shout, arguments: {text: "{{1}}"}}]}, {text: "{{result}}"}]
  - input: ^call pay text=(.*)
    replies: [{text: Let me see., calls: [{name: pay, arguments: {text: "{{1}}"}}]}, {text: "{{result}}"}]
  - replies: [{text: "You said {{input}}"}]
---
kind: Tool
name: stamp
description: A write that needs approval, and gives its arguments back
parameters: {type: object, properties: {text: {type: string, description: Any text}}}
command: [cat]
---
kind: Tool
name: helper
description: Hands a task to another agent
agent: child
---
kind: Agent
name: child
model: main
tools: [stamp]
---
kind: Agent
name: assistant
model: main
tools: [stamp, helper, ask_user]
client_tools: true
---
kind: Agent
name: planner
model: main
variables: {type: object, properties: {plan: {type: string}, seats: {type: integer}}}
instructions: "{{vars.plan}} for {{vars.seats}}"
