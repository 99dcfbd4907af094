# The agent of docs/python.md. Its model is scripted, so it needs no key. `find_order` and `refund` are
# functions that a Python program brings.
kind: Model
name: clerk
api: scripted
script:
  - input: (?i)where is order (\d+)
    replies:
      - calls: [{name: find_order, arguments: {number: "{{1}}"}}]
      - text: I have looked it up. {{result}}
  - input: (?i)refund order (\d+)
    replies:
      - calls: [{name: refund, arguments: {number: "{{1}}", amount: 20}}]
      - text: "{{result}}"
  - replies:
      - text: Hello! Ask me where an order is, or for a refund.
---
kind: Agent
name: clerk
model: clerk
instructions: You help customers with their orders.
tools: ["refund*"] # from a pool, if there is one
client_tools: true
