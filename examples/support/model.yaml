# Stands in for a model, and knows only a few questions. The first rule that matches gives the
# replies of a turn, in order. To use a real model, replace this file, as the tutorial shows.
kind: Model
name: main
api: scripted
accepts: [image]
script:
  # The repair desk and the reporter.
  - instructions: You are the repair desk
    replies:
      - text: This is the repair desk. Please let the kettle cool, and descale it.
  - instructions: You write short reports
    replies:
      - calls: [{name: list_refunds, arguments: {hours: 24}}]
      - text: We refunded {{result.total}} euros in the last 24 hours.

  # What the support agent says of a call that did not go through.
  - result: submitted
    replies:
      - text: I have asked a supervisor to approve your refund.
  - result: denied|not approved
    replies:
      - text: I am sorry, I cannot do that for this order.
  - result: ^Error
    replies:
      - text: "That did not work. {{result}}"

  # It gives these answers only if Reins has put the facts in the prompt.
  - input: (?i)news
    history: was approved, and has been carried out
    replies:
      - text: Your refund has been approved and paid.
  - input: (?i)return
    note: within 30 days
    replies:
      - text: Yes, within 30 days of its delivery, if it is unused.

  - input: (?i)order (\d+).*broken
    replies:
      - &look_up
        calls: [{name: get_order, raw_arguments: '{"order": {{1}}}'}]
      - calls:
          - name: refund_order
            raw_arguments: '{"order": {{1}}, "amount": {{result.price}}, "reason": "Broken"}'
      - &refunded
        text: I have refunded {{result.refunded}} euros of order {{1}} so far.
  - input: (?i)order (\d+).*late
    replies:
      - *look_up
      - calls: [{name: refund_order, raw_arguments: '{"order": {{1}}, "amount": 5, "reason": "Late"}'}]
      - *refunded
  - input: (?i)order (\d+)
    replies:
      - *look_up
      - text: Your {{result.item}} has been {{result.status}}.
  - input: (?i)my orders
    replies:
      - calls: [{name: list_orders}]
      - text: Your first order is {{result.orders.0.id}}, a {{result.orders.0.item}}.
  - input: (?i)kettle
    replies:
      - calls: [{name: transfer_to_repairs}]

  - replies:
      - text: I am only a script. Ask me where order 1001 is.
