#!/bin/sh
# Usage, in the warehouse's checkout: warehouse.sh TLS_FOLDER [OPTIONS OF SERVE]
set -eu
tls=$1
shift
exec karhutla-dq serve --tls-cert "$tls/server.pem" --tls-key "$tls/server.key" --metrics-port 9815 "$@"
