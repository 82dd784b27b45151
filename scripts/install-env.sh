#!/usr/bin/env bash
# Usage: install-env.sh NAME FOLDER
# Installs FOLDER/environment.yml, then FOLDER/requirements.txt if there is one, into .env/NAME.
# Does nothing if that environment was made from the same files.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$PWD/.env/$1
environment=$2/environment.yml
requirements=$2/requirements.txt
stamp=$prefix/.installed-from

wanted() {
  # An environment holds its own path, so one that was moved is installed again.
  echo "$prefix"
  cat "$environment"
  if [[ -f $requirements ]]; then cat "$requirements"; fi
}

if wanted | cmp -s - "$stamp"; then exit 0; fi

log=$prefix.log
logged() {
  "$@" >>"$log" 2>&1 && return
  tail -n 30 "$log" >&2
  echo "Installing $environment failed; the whole log is $log." >&2
  exit 1
}

echo "Installing $environment into .env/$1 (log: .env/$1.log)" >&2
rm -rf "$prefix" "$log"
mkdir -p .env
logged scripts/conda.sh env create --yes --prefix "$prefix" --file "$environment"
if [[ -f $requirements ]]; then
  logged "$prefix/bin/python" -s -m pip install --requirement "$requirements"
fi
wanted >"$stamp"
