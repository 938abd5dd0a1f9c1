# Creates TEMPORAL_NAMESPACE and Latchwork's search attributes. Safe to repeat.
set -eu

# A server that has just started takes some seconds to answer, and to notice each change.
persist() {
    for _ in $(seq 60); do
        "$@" >/dev/null 2>&1 && return
        sleep 1
    done
    "$@"
}

namespace() {
    temporal operator namespace describe --namespace "$TEMPORAL_NAMESPACE" ||
        temporal operator namespace create --namespace "$TEMPORAL_NAMESPACE" --retention 168h
}

persist namespace
for name in LatchworkAgent LatchworkStatus; do
    persist temporal operator search-attribute create --name "$name" --type Keyword
    persist temporal workflow count --query "$name = 'none'"
done
echo "The namespace $TEMPORAL_NAMESPACE is ready."
