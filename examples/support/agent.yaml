kind: McpServer
name: shop # so its tools are shop_find_order and shop_refund
url: http://127.0.0.1:7481/mcp
trusted: true # its read-only hint counts; refund has none, so it is a write that needs approval
no_effect_errors: [there is no order, already refunded] # after any other error, a person checks
approver_role: approver # without this, customers could approve their own refunds
---
kind: Agent
name: support
model: main
instructions: |
  You answer customers' questions about their orders, briefly.
  Look an order up before you refund it.
  When a customer states a lasting preference, remember it, and respect it later.
tools: ["shop_*", remember]
