#!/bin/sh
# Adds a random password to .env for each that it lacks. Those that it has stay as they are.
set -eu
cd "$(dirname "$0")/.."
umask 077
touch .env
for name in POSTGRES_PASSWORD LATCHWORK_DB_PASSWORD TEMPORAL_DB_PASSWORD; do
    grep -q "^[^#]*$name=[^[:space:]]" .env && continue
    [ -z "$(tail -c 1 .env)" ] || echo >>.env
    echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >>.env
done
