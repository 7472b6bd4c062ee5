#!/bin/sh
# Sees to it that TEMPORAL_NAMESPACE exists at TEMPORAL_ADDRESS and keeps closed runs for RETENTION.
set -eu

ask() {
    temporal "$@" --address "$TEMPORAL_ADDRESS" --namespace "$TEMPORAL_NAMESPACE" --command-timeout 10s
}

set_up() {
    action=create
    if ask operator namespace describe >/dev/null 2>&1; then
        action=update
    fi
    # A count succeeds only once the namespace can be used.
    ask operator namespace "$action" --retention "$RETENTION" && ask workflow count >/dev/null
}

# The server opens its port before it can answer.
left=${ATTEMPTS:-60}
until set_up; do
    left=$((left - 1))
    if [ "$left" -le 0 ]; then
        echo "The namespace $TEMPORAL_NAMESPACE could not be set up. See: docker compose logs temporal" >&2
        exit 1
    fi
    sleep 1
done
