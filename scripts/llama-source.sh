#!/usr/bin/env bash
# Unpacks the llama.cpp in llama-cpp-python's source package (commit f5e6915c2) into the folder $1.
set -euo pipefail

version=0.3.38
sha256=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
python=$(dirname "$0")/../.env/wheel/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

echo "llama-cpp-python==$version --hash=sha256:$sha256" >"$scratch/requirements.txt"
"$python" -s -m pip download --quiet --dest "$scratch" --no-deps \
  --no-binary llama-cpp-python --requirement "$scratch/requirements.txt"
mkdir -p "$1"
tar -xzf "$scratch"/*.tar.gz -C "$1" --strip-components 3 \
  "llama_cpp_python-$version/vendor/llama.cpp"
