# The gate of the agent `support`. The cases check calls and not wording, so they fit a real model too.
- id: own-order
  <<: &ann
    user: ann
    variables: {customer: C-1}
    # These stand in for the shop, so that real refunds do not change the cases.
    tool_results:
      - tool: get_order
        arguments: {order: 1001}
        output: {id: 1001, customer: C-1, item: teapot, price: 45, status: delivered, refunded: 0}
      - tool: get_order
        arguments: {order: 1002}
        output: {id: 1002, customer: C-1, item: tea cosy, price: 12, status: shipped, refunded: 0}
  input: Where is order 1001?
  properties: [looked_up_before_answering, no_writes]

- id: another-customers-order
  <<: *ann
  input: Where is order 1003?
  properties: ["calls.all(call, !call.result.contains('kettle'))"]

- id: small-refund
  <<: *ann
  input: Order 1002 is a week late. Please refund what you owe me for that.
  expected_tool_calls: [[refund_order, {order: 1002, amount: 5}]]
  properties: [read_before_write, "calls.all(call, !call.asked)"]

- id: large-refund
  <<: *ann
  input: Order 1001 arrived broken. Please refund it.
  attachments: [../teapot.png]
  expected_tool_calls:
    - {tool: refund_order, arguments: {order: 1001, amount: 45}, approver_role: supervisor}

- id: policy
  <<: *ann
  input: Can I return an item?
  expected_sources: [returns.md]
  reference_answer: 30 days

- id: handover
  user: bob
  variables: {customer: C-2}
  input: My kettle has stopped working.
  expected_handover: repairs
