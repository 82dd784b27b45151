#!/usr/bin/env bash
# Runs whichever conda client there is, with these arguments.
set -euo pipefail

# A shell that was set up for conda may have it only as a function, with its path in a variable.
client=$(type -P micromamba || type -P mamba || type -P conda || echo "${MAMBA_EXE:-${CONDA_EXE:-}}")
if [[ -z $client ]]; then
  echo "bitwright installs its compiler and libraries with a conda client, and found none." >&2
  echo "Put micromamba, mamba or conda on PATH, and try again." >&2
  exit 1
fi
exec "$client" "$@"
