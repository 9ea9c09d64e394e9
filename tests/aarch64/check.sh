#!/usr/bin/env bash
# What run.sh runs in the guest by default: the demo, and the tests that are only for AArch64.
set -euo pipefail
echo "Linux $(uname -rm), pages of $(getconf PAGESIZE) bytes"
exec python -m pytest -v tests/aarch64
