#!/usr/bin/env bash
# Installs enough of vLLM to read a config into .env/vllm, on the CPU torch of .env/oracles.
# Does nothing if that environment was made from the same files.
set -euo pipefail
cd "$(dirname "$0")/../../.."

lists=tests/oracle/vllm_env
prefix=.env/vllm
wanted() { cat .env/oracles/.installed-from "$lists"/*.txt; }

if wanted | cmp -s - "$prefix/.installed-from"; then exit 0; fi

echo "Installing $lists into $prefix" >&2
.env/oracles/bin/python -m venv --clear --system-site-packages "$prefix"
install=("$prefix/bin/python" -s -m pip install --quiet --no-compile --no-warn-conflicts)
"${install[@]}" --requirement "$lists/requirements.txt"
"${install[@]}" --requirement "$lists/without-dependencies.txt" --no-deps
wanted >"$prefix/.installed-from"
