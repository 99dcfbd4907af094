kind: Agent
name: support
description: Helps with orders, delivery and refunds
model: main
variables:
  type: object
  properties:
    customer: {type: string, description: The shop's id for the customer who has signed in}
  required: [customer]
instructions: |
  You are the support agent of a tea shop. Answer briefly, in the customer's language.
  Take the shop's policies only from its documents, and cite a passage by its id, as [policies#1].
  Look an order up before you refund it, and refund only what the policies allow. Prices are in euros.
  Ask for a photo of any damage before you refund it.
  Do not say that a refund has been paid while it waits for approval.
  Hand the conversation over to repairs if an appliance has stopped working.
tools: [list_orders, get_order, refund_order]
knowledge: [policies]
handoffs: [repairs]
gate: {dataset: cases}
---
kind: Agent
name: repairs
description: Helps with a kettle or another appliance that has stopped working
model: main
instructions: |
  You are the repair desk of a tea shop. Answer briefly, in the customer's language.
  Suggest one thing to try at a time, from the documents, and cite a passage by its id, as [policies#1].
  Hand the conversation back to support for anything but a repair.
knowledge: [policies]
handoffs: [support]
---
kind: Budget
name: each-customer
per: user
max_tokens_per_day: 30_000
---
kind: Webhook
name: approvals
url: http://127.0.0.1:7482/
events: [call.waiting]
secret: hook-key
