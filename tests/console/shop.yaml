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
name: track_stock
description: Says what is in the warehouse
effect: read
http: {method: POST, url: "http://TOOLS/stock"}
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
name: dispatch
description: Has the warehouse send an order
effect: write
approval: never
timeout: 10m
http: {method: POST, url: "http://TOOLS/silence"}
---
kind: Tool
name: restock
description: Sets how many of an item there are
effect: idempotent-write
approval: never
timeout: 1s
http: {method: POST, url: "http://TOOLS/silence"}
---
kind: Tool
name: voucher
description: Issues a voucher
effect: write
approval: never
timeout: 3s
http: {method: POST, url: "http://TOOLS/silence"}
settle: {tool: find_voucher, arguments: {key: "{{idempotency_key}}"}, happened: result.found}
---
kind: Tool
name: find_voucher
description: Looks a voucher up by its key
parameters: {type: object, properties: {key: {type: string}}}
effect: read
http: {method: POST, url: "http://TOOLS/voucher"}
---
kind: Tool
name: gift
description: Adds a present to an order
effect: write
approval_timeout: 2s
http: {method: POST, url: "http://TOOLS/refund"}
---
kind: Tool
name: credit
description: Gives store credit for an order
parameters: {type: object, properties: {order: {type: string}}, required: [order]}
effect: write
approver_role: supervisor
defer_approval: true
lookups: {order: {tool: find_order, arguments: {number: "{{args.order}}"}}}
rules: [{when: lookups.order.total > 200, action: ask, reason: The order is a large one}]
http: {method: POST, url: "http://TOOLS/refund"}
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
accepts: [image]
prices: {input: 3, output: 15}
script:
  - instructions: The plan is
    replies: [{text: "{{instructions}}"}]
  - instructions: Be formal
    replies: [{text: "Dear customer, your order is on its way."}]
  - instructions: documents
    replies: [{text: "You have **30 days** to return it."}]
  - instructions: parcels
    replies:
      - {delay: 210ms, calls: [{name: track_parcel, arguments: {parcel: SF1048-2207}}, {name: track_parcel, arguments: {parcel: SF1048-2208}}]}
      - {delay: 260ms, text: 两个包裹都已到达杭州转运中心，预计明天下午送达。}
  - instructions: Delegate
    replies: [{calls: [{name: ask_support, arguments: {task: "{{input}}"}}]}, {text: "{{result}}"}]
  # It never stops, and so meets its limit of 100 turns.
  - instructions: Reconcile
    replies: [{delay: 20ms, calls: [{name: find_order, arguments: {number: "{{step}}"}}]}]
  - input: (?s)^Echo (.+)
    replies: [{text: "{{1}}"}]
  - input: ^Recall
    replies: [{text: "{{history}}"}]
  - input: ^Stall
    replies: [{delay: 10m, text: Too late}]
  - input: ^Dispatch
    replies: [{calls: [{name: dispatch}]}, &report {text: "{{result}}"}]
  - input: ^Restock
    replies: [{calls: [{name: restock}]}, *report]
  - input: voucher
    replies: [{calls: [{name: voucher}]}, *report]
  - input: gift
    replies: [{calls: [{name: gift}]}, *report]
  - input: ^Credit\D*(\d+)
    replies: [{calls: [{name: credit, arguments: {order: "{{1}}"}}]}, {text: A supervisor will look at it.}]
  - input: ^Which size
    replies: [{calls: [{name: ask_user, arguments: {question: "Which size?", choices: [Small, Large]}}]}, &chosen {text: "You chose {{result}}"}]
  - input: ^Which name
    replies: [{calls: [{name: ask_user, arguments: {question: "What is your name?"}}]}, *chosen]
  - input: ^Which address
    replies:
      - calls:
          - name: ask_user
            arguments:
              question: Where should it go?
              schema: {type: object, properties: {street: {type: string}, floor: {type: integer}}, required: [street, floor]}
      - *chosen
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
  - input: ^Pay twice
    replies: [{calls: [{name: refund, arguments: {payee: Ada}}]}, {calls: [{name: refund, arguments: {payee: Eve}}]}, *report]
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
name: terse
api: scripted
prices: {input: 0.1, output: 0.4}
script: [{replies: [{text: Shipped.}]}]
---
kind: Model
name: thrifty
api: scripted
prices: {input: 0.07, output: 0.3}
script: [{replies: [{text: "It has shipped, and will be with you soon."}]}]
---
kind: Model
name: flaky
api: scripted
script:
  - {input: "10401", replies: [{error: failed, text: the server is down}]}
  - replies: [{text: Shipped.}]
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
stream_reasoning: true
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
name: auditor
model: main
instructions: Reconcile each order with the ledger.
tools: [find_order]
limits: {max_turns: 100, timeout: 10m, max_result_bytes: 1024}
---
kind: Agent
name: concierge
model: main
variables: {type: object, properties: {plan: {type: string, enum: [free, gold]}, customer: {type: string}}, required: [plan]}
instructions: The plan is {{vars.plan}}.
---
kind: Agent
name: librarian
model: main
instructions: Answer from the documents.
knowledge: [policies]
---
kind: Agent
name: support
description: Answers customers' questions about orders, deliveries and refunds.
model: main
instructions: You help customers with their orders. Look an order up before you answer, and use the customer's language.
tools: [find_order, refund, book_pickup, dispatch, restock, voucher, gift, credit, ask_user, ask_logistics]
limits: {timeout: 20m}
---
kind: Agent
name: manager
model: main
instructions: Delegate everything.
tools: [ask_support]
---
kind: Schedule
name: morning-report
cron: "0 7 29 2 *"
time_zone: Asia/Shanghai
agent: support
input: Echo Nothing to report.
---
kind: Monitor
name: support
sample_rate: 1
window: 28
min_runs: 20
scoring:
  properties: [looked_up_before_answering, approved_before_write]
