# An agent that needs no model and no key.
# reins apply -f examples/models/scripted.yaml && reins run greeter "My name is Li"
kind: Model
name: scripted
api: scripted
script:
  - input: '(?i)my name is (\w+)'
    replies:
      - text: Hello, {{1}}. Next week starts on {{monday+7}}.
  - input: 我叫(\w+)
    replies:
      - text: 你好，{{1}}。下周从 {{monday+7}} 开始。
  - replies:
      - text: You said "{{input}}". What is your name?
---
kind: Agent
name: greeter
model: scripted
instructions: Greet the user by name.
