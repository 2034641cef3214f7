#!/usr/bin/env bash
# size.sh LIBRARY [OBJECT...]: stripped, it takes at most 3 MB, less the objects that only tests add.
set -euo pipefail
stripped=$(mktemp)
trap 'rm "$stripped"' EXIT
strip -o "$stripped" "$1"
bytes=$(wc -c < "$stripped")
for object in "${@:2}"; do
    bytes=$((bytes - $(size "$object" | awk 'NR == 2 { print $1 + $2 }')))
done
echo "$bytes bytes"
((bytes <= 3000000))
