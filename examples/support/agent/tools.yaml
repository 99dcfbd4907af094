# What `reins tools import shop/openapi.yaml` prints. The lines from each comment on are added.
---
kind: Tool
name: list_orders
description: "Lists a customer's orders, with each one's item, price and status"
parameters:
  type: object
  properties:
    customer:
      type: string
      description: "The customer's id"
  required:
    - customer
  additionalProperties: false
effect: read
http:
  method: GET
  url: "http://127.0.0.1:7481/orders"
  secret: shop-key
# The model does not see this argument, and cannot set it.
bind: {customer: "{{vars.customer}}"}
---
kind: Tool
name: get_order
description: "Gives an order's item, price and status, and how much of it has been refunded"
parameters:
  type: object
  properties:
    order:
      type: integer
      description: "The order's number"
  required:
    - order
  additionalProperties: false
effect: read
http:
  method: GET
  url: "http://127.0.0.1:7481/orders/{order}"
  secret: shop-key
# Only the shop knows whose order this is, so Reins asks it before each call.
lookups:
  order: {tool: get_order, arguments: {order: "{{args.order}}"}}
rules:
  - {when: "lookups.order.customer != vars.customer", action: deny, reason: Not your order}
---
kind: Tool
name: refund_order
description: "Pays a part or all of an order's price back to the customer"
parameters:
  type: object
  properties:
    order:
      type: integer
      description: "The order's number"
    amount:
      type: number
      exclusiveMinimum: 0
      description: In euros
    reason:
      type: string
      description: What was wrong
  required:
    - amount
    - reason
    - order
  additionalProperties: false
effect: write
http:
  method: POST
  url: "http://127.0.0.1:7481/orders/{order}/refunds"
  secret: shop-key
  body_arguments:
    - amount
    - reason
# The first rule that holds decides. If none does, a supervisor must approve.
lookups:
  order: {tool: get_order, arguments: {order: "{{args.order}}"}}
rules:
  - {when: "lookups.order.customer != vars.customer", action: deny, reason: Not your order}
  - {when: "lookups.order.refunded + args.amount <= 15", action: allow}
approver_role: supervisor
defer_approval: true
---
kind: Tool
name: list_refunds
description: "Lists the recent refunds of all customers, with their total in euros"
parameters:
  type: object
  properties:
    hours:
      type: integer
      description: How many hours to look back
  required:
    - hours
  additionalProperties: false
effect: read
http:
  method: GET
  url: "http://127.0.0.1:7481/refunds"
  secret: shop-key
# No customer's run is offered this tool, whatever its agent lists.
roles: [staff]
