#!/usr/bin/env bash
# size.sh LIBRARY: stripped, it takes at most 3 MB, even with the instruction set that tests add.
set -euo pipefail
stripped=$(mktemp)
trap 'rm "$stripped"' EXIT
strip -o "$stripped" "$1"
bytes=$(wc -c < "$stripped")
echo "$bytes bytes"
((bytes <= 3000000))
