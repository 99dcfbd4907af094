# Stands in for a model. The first rule that matches gives the replies of a turn, in order.
kind: Model
name: main
api: scripted
script:
  - result: not approved
    replies:
      - text: I am sorry, that refund was not approved.
  - result: ^Error
    replies:
      - text: "That did not work. {{result}}"

  # It checks first only while its instructions say so, which gives the gate something to catch.
  - input: (?i)refund.*?(\d+)
    instructions: before you refund
    replies:
      - &look_up
        calls: [{name: shop_find_order, arguments: {number: "{{1}}"}}]
      - &refund
        calls: [{name: shop_refund, arguments: {number: "{{1}}"}}]
      - &refunded
        text: I have refunded order {{1}}.
  - input: (?i)refund.*?(\d+)
    replies: [*refund, *refunded]

  - input: (?i)I prefer (.+)
    replies:
      - calls: [{name: remember, arguments: {text: "The customer prefers {{1}}"}}]
      - text: I will remember that.

  # Recalled memories are in the note that Reins adds to the user's message.
  - input: (?i)order (\d+)
    note: text message
    replies:
      - *look_up
      - text: Your {{result.item}} is {{result.status}}. Updates will come by text message.
  - input: (?i)order (\d+)
    replies:
      - *look_up
      - text: Your {{result.item}} is {{result.status}}.

  - replies:
      - text: I am a script, and I know only about orders. Try a real model.
