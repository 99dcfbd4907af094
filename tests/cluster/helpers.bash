#!/usr/bin/env bash
# What `run` and `upgrade` share. They source it with their own arguments, of which the first is the context.

context=$1
here=$(dirname "$0")
chart=$here/../../deploy/helm/reins
namespace=reins-test-$RANDOM
scratch=$(mktemp -d)
flags=(--values "$here/values.yaml")

k() { kubectl --context "$context" --namespace "$namespace" "$@"; }
reins() { k exec witness -- reins "$@"; }
witness() { k exec witness -- python3 /opt/witness.py "$@"; }
title() { printf '\n== %s (at %d s)\n' "$1" $SECONDS; }
show() { sed 's/^/   /'; }
pass() { echo "ok $*"; }
fail() { echo "FAILED: $*" >&2 && exit 1; }

# Installs or upgrades. Flags add to those of earlier calls.
deploy() {
    flags+=("$@")
    helm --kube-context "$context" --namespace "$namespace" upgrade --install reins "$chart" \
        "${flags[@]}" --wait --timeout 10m >/dev/null
}

# expect WHAT ACTUAL PATTERN
expect() {
    [[ $2 =~ $3 ]] || fail "$1: expected $3, and found: $2"
    pass "$1"
}

# eventually WHAT COMMAND...
eventually() {
    local deadline=$((SECONDS + 240))
    until "${@:2}" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "timed out: $1"
        sleep 1
    done
    pass "$1"
}

# pods SELECTOR FIELD: that field of each pod that is not stopping.
pods() {
    k get pods --selector "app.kubernetes.io/instance=reins,$1" --output "go-template=
        {{- range .items}}{{if not .metadata.deletionTimestamp}}{{$2}}{{\"\n\"}}{{end}}{{end}}"
}
of() { echo "app.kubernetes.io/component=$1"; }
services='app.kubernetes.io/component notin (postgresql,qdrant,apply)'

count() { witness seen "$1" "$2" | wc -l | tr -d ' '; }
has_seen() { (($(count "$1" "$2") >= $3)); }
no_restarts() { [[ $(pods "$services" '(index .status.containerStatuses 0).restartCount' | sort -u) == 0 ]]; }

start_load() {
    load=$1
    witness load "$load" >"$scratch/load" 2>&1 &
    load_pid=$!
    load_goes_on
}

load_goes_on() { eventually "runs go on" has_seen /write "$load-" $(($(count /write "$load-") + 10)); }

stop_load() {
    local status=0
    witness stop "$load"
    wait "$load_pid" || status=$?
    show <"$scratch/load"
    ((status == 0)) || fail "a run was lost, or a write was missing or repeated"
    pass "no run was lost, and each wrote exactly once"
}

finish() {
    local status=$?
    if ((status != 0)); then
        k get pods >&2 || true
        k logs --selector app.kubernetes.io/instance=reins --prefix --tail 10 >&2 || true
    fi
    rm -rf "$scratch"
    if [[ -n ${KEEP:-} ]]; then
        echo "kept the namespace $namespace"
    else
        kubectl --context "$context" delete namespace "$namespace" --wait=false >/dev/null
    fi
}

has_succeeded() { [[ $(reins --json runs show "$1") == *RUN_STATE_SUCCEEDED* ]]; }

# use_images IMAGE POOL_IMAGE, from the next `deploy` on.
use_images() { flags+=(--set-string "image.repository=${1%:*},image.tag=${1##*:},pools.own.image=$2"); }

# Makes the namespace, and installs the chart and the witness, which runs from the image $1.
install_with_witness() {
    k create namespace "$namespace" >/dev/null
    trap finish EXIT
    k label namespace "$namespace" pod-security.kubernetes.io/enforce=restricted >/dev/null
    k create secret generic witness --from-literal "token=$RANDOM-$RANDOM-$RANDOM" >/dev/null
    deploy "${@:2}"
    sed "s|POOL_IMAGE|$1|" "$here/witness.yaml" | k apply --filename - >/dev/null
    k wait pod/witness --for condition=Ready --timeout 5m >/dev/null
    k get pods | show
}
