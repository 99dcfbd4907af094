# A shop's support desk. The main model is a script, and shop.js serves the tools and the poet's model.
kind: Tool
name: find_order
description: Looks up an order by its number
parameters: {type: object, properties: {number: {type: string, description: The order's number}}, required: [number]}
effect: read
http: {method: POST, url: "http://TOOLS/order"}
---
kind: Tool
name: track_parcel
description: Asks the carrier where a parcel is
parameters: {type: object, properties: {parcel: {type: string, description: The tracking number}}, required: [parcel]}
effect: read
http: {method: POST, url: "http://TOOLS/parcel"}
---
kind: Tool
name: refund
description: Pays an order back
parameters: {type: object}
effect: write
http: {method: POST, url: "http://TOOLS/refund"}
---
kind: Tool
name: book_pickup
description: Has the carrier collect a return
parameters: {type: object}
effect: write
approval: never
timeout: 5s
http: {method: POST, url: "http://TOOLS/silence"}
---
kind: Tool
name: ask_logistics
description: Asks the logistics agent about a parcel
agent: logistics
---
kind: Tool
name: ask_support
description: Hands a matter to the support agent
agent: support
---
kind: Model
name: main
api: scripted
prices: {input: 3, output: 15}
script:
  - instructions: parcels
    replies:
      - {delay: 210ms, calls: [{name: track_parcel, arguments: {parcel: SF1048-2207}}, {name: track_parcel, arguments: {parcel: SF1048-2208}}]}
      - {delay: 260ms, text: 两个包裹都已到达杭州转运中心，预计明天下午送达。}
  - instructions: Delegate
    replies: [{calls: [{name: ask_support, arguments: {task: Refund 10490}}]}, {text: "{{result}}"}]
  # It never stops, and so meets its limit of 100 turns.
  - instructions: Reconcile
    replies: [{delay: 20ms, calls: [{name: find_order, arguments: {number: "{{step}}"}}]}]
  - input: (?i)(?:refund|退款)\D*(\d+)
    replies:
      - &find {delay: 240ms, calls: [{name: find_order, arguments: {number: "{{1}}"}}]}
      - delay: 180ms
        calls: [{name: refund, raw_arguments: '{"payment":9007199254740993,"amount":259.00,"currency":"CNY","reason":"茶壶送达时已破损 (arrived broken)"}'}]
      - {delay: 200ms, text: "The payment service says: {{result}}"}
  - input: (?i)(?:late|还没到)\D*(\d+)
    replies:
      - *find
      - delay: 280ms
        text: 订单已发货，我再向物流确认一下。
        calls: [{name: ask_logistics, arguments: {task: "Where are the parcels of order {{1}}?"}}]
      - {delay: 330ms, text: "抱歉让您久等了。{{result}}我会按您的习惯，请快递员放在前台。"}
  - input: ^Pay (.+)
    replies: [{calls: [{name: refund, arguments: {payee: "{{1}}"}}]}, {text: "{{result}}"}]
  - input: (?i)collect
    replies:
      - calls: [{name: book_pickup, arguments: {order: "10482", address: 杭州市西湖区文三路 90 号, day: "{{today+1}}"}}]
      - text: "The pickup is booked: {{result}}"
  - input: (?i)invoice\D*(\d+)
    replies:
      - *find
      - {delay: 90ms, calls: [{name: send_invoice}]}
      - {delay: 300ms, error: refused, text: The model would not go on}
  # The hasty version of the agent guesses.
  - instructions: quickly
    input: '\d+[13579]\b'
    replies: [{delay: 60ms, text: It should be on its way.}]
  - input: (\d+)
    replies:
      - *find
      - {delay: 120ms, text: "Order {{1}} has {{result.status}}. {{result.note}}"}
  - replies: [{text: Which order is it about?}]
---
kind: Model
name: reciter
api: openai-chat
base_url: http://TOOLS/v1
model: reciter
stall_timeout: 10m
---
kind: Agent
name: poet
model: reciter
limits: {timeout: 20m}
---
kind: Agent
name: logistics
model: main
instructions: Find out where parcels are.
tools: [track_parcel]
---
kind: Agent
name: bookkeeper
model: main
instructions: Reconcile each order with the ledger.
tools: [find_order]
limits: {max_turns: 100, timeout: 10m}
memory: {max_prompt_tokens: 2000, summarize: false}
---
kind: Agent
name: support
description: Answers customers' questions about orders, deliveries and refunds.
model: main
instructions: You help customers with their orders. Look an order up before you answer, and use the customer's language.
tools: [find_order, refund, book_pickup, ask_logistics]
limits: {timeout: 20m}
---
kind: Agent
name: manager
model: main
instructions: Delegate everything.
tools: [ask_support]
---
kind: Monitor
name: support
sample_rate: 1
window: 28
min_runs: 20
scoring:
  properties: [looked_up_before_answering, approved_before_write]
