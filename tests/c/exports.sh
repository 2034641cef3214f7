#!/usr/bin/env bash
# exports.sh HEADER LIBRARY: the library exports the header's functions, and no other symbol.
set -euo pipefail
diff <(sed -n 's/^FUS_API .*\b\(fus_[a-z_]*\)(.*/\1/p' "$1" | sort) \
    <(nm --dynamic --defined-only --format=just-symbols "$2" | sort)
