#!/bin/sh
# Usage, in the role's checkout: code-location.sh ROLE TOKEN_FILE
set -eu
role=$1
token=$(cat "$2")
# A role's own variable would win over KARHUTLA_TOKEN, and none may be inherited.
unset KARHUTLA_LOADER_TOKEN KARHUTLA_VERIFIER_TOKEN KARHUTLA_REPORTER_TOKEN
export KARHUTLA_ROLES="$role" KARHUTLA_TOKEN="$token" KARHUTLA_URL="${KARHUTLA_URL:?}"
exec dagster code-server start --module-name karhutla_dq.definitions --socket "$DAGSTER_HOME/sockets/$role"
