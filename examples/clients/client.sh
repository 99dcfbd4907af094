#!/usr/bin/env bash
# Starts a run, streams it, reconnects from its cursor, and approves its calls, with grpcurl and jq.
set -euo pipefail
agent=${1:?usage: client.sh AGENT TEXT} input=${2:?usage: client.sh AGENT TEXT}
: "${REINS_SERVER:?}" "${REINS_API_KEY:?}"

# The gateway describes itself by reflection, so no protos are needed. grpcurl fills in the key
# itself, which keeps it out of `ps`.
# shellcheck disable=SC2016
grpc=(grpcurl ${REINS_CA:+-cacert "$REINS_CA"} -max-msg-sz $((64 << 20))
    -expand-headers -H 'authorization: Bearer ${REINS_API_KEY}')

# stream METHOD REQUEST: prints events until the run pauses or ends, and hangs up.
stream() {
    local event
    exec 3< <(exec "${grpc[@]}" -d "$2" "$REINS_SERVER" "reins.v1.RunService/$1")
    local client=$!
    last=
    while read -r event; do
        last=$event
        jq -r '"\(.sequence) \(keys - ["sequence", "time"] | first)"' <<<"$event"
        run_id=${run_id:-$(jq -r .runAccepted.runId <<<"$event")}
        if jq -e '.runPaused or .runEnded' <<<"$event" >/dev/null; then break; fi
    done < <(jq -c --unbuffered '.event // empty' <&3)
    kill "$client" 2>/dev/null || true
    # Without an event, grpcurl has said what went wrong.
    [[ -n $last ]]
}

run_id=
stream StreamRun "$(jq -n --arg agent "$agent" --arg input "$input" '{spec: {$agent, $input}}')"
until jq -e .runEnded <<<"$last" >/dev/null; do
    # A real application would ask a person.
    jq -c '.runPaused.pendingCalls[]? | select(.kind == "PENDING_KIND_APPROVAL")' <<<"$last" |
        while read -r call; do
            jq -r '"approving \(.tool) \(.arguments)"' <<<"$call"
            jq '{runId, callId, decision: "DECISION_APPROVE"}' <<<"$call" |
                "${grpc[@]}" -d @ "$REINS_SERVER" reins.v1.RunService/DecideCall >/dev/null
        done
    cursor=$(jq -r .sequence <<<"$last")
    echo "reconnecting after $cursor"
    stream WatchRun "{\"runId\": \"$run_id\", \"afterSequence\": $cursor}"
done
jq -r '.runEnded | if .state == "RUN_STATE_SUCCEEDED" then .output
    else "\(.error // "the run was cancelled")\n" | halt_error(1) end' <<<"$last"
