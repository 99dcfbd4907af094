#!/usr/bin/env bash
# Runs a large dataset twice through a mesh of its own, the second time against the first, and
# prints the evaluator's peak memory. Linux only.
#
# Usage: run.sh REINS_BINARY [CASES]
set -euo pipefail

reins=$(realpath "$1")
cases=${2:-10000}
scratch=$(mktemp -d)
export REINS_HOME=$scratch/home REINS_EMBEDDING_MODEL=off
cd "$scratch"

cat >shop.yaml <<'YAML'
kind: Model
name: main
api: scripted
script:
  - input: '#(\d+)'
    replies:
      - calls: [{name: check_order, arguments: {order_id: "{{1}}"}}]
      - text: "您的订单已发货：{{result}}"
---
kind: Tool
name: check_order
description: Looks up an order by its number
parameters: {type: object}
effect: read
command: ["false"]
---
kind: Agent
name: shop
model: main
tools: [check_order]
YAML

# Each case has a canned result of 1 KB, which the answer repeats.
awk -v cases="$cases" 'BEGIN {
    for (i = 0; i < 125; i++) result = result "shipped "
    for (n = 0; n < cases; n++)
        printf "{\"input\": \"帮我查一下订单#%d的状态\", \"tags\": [\"group-%d\"], " \
            "\"expected_tool_calls\": [[\"check_order\", {\"order_id\": \"%d\"}]], " \
            "\"tool_results\": {\"check_order\": \"%s\"}, \"properties\": [\"turns <= 2\"], " \
            "\"reference_answer\": \"您的订单已发货\"}\n", n, n % 20, n, result
}' >orders.jsonl

"$reins" up --listen 127.0.0.1:0 -f shop.yaml >up.log 2>&1 &
launcher=$!
trap 'kill "$launcher"; wait "$launcher" || true; rm -rf "$scratch"' EXIT
until "$reins" get agent shop >/dev/null 2>&1; do
    kill -0 "$launcher"
    sleep 0.2
done

# Prints the experiment's summary on standard error, and its id.
experiment() {
    local start=$SECONDS id
    id=$("$reins" eval run orders.jsonl --agent shop --concurrency 64 --detach "$@")
    "$reins" eval show "$id" | grep -E 'trials:|paired' >&2
    echo "took $((SECONDS - start)) s" >&2
    echo "$id"
}
baseline=$(experiment)
experiment --baseline "$baseline" --fail-on regression,failure >/dev/null

pid=$("$reins" status 2>/dev/null | awk '$1 == "evaluator" { print $3 }')
awk '$1 == "VmHWM:" { printf "evaluator peak memory: %.0f MiB\n", $2 / 1024 }' "/proc/$pid/status"
