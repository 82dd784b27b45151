#!/usr/bin/env bash
# Builds llama.cpp for this CPU into .env/llama-native, as its users do: packaged builds leave out
# instructions and go through BLAS. Does nothing if it was built here from the same files.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$PWD/.env/llama-native
export CONDA_PREFIX=$PWD/.env/build PATH=$PWD/.env/build/bin:$PATH
wanted() {
  cat .env/build/.installed-from scripts/llama-source.sh bench/native_llama.sh
  cc -march=native -E -dM - </dev/null | sort
}

if wanted | cmp -s - "$prefix/.installed-from"; then exit 0; fi

echo "Building llama.cpp into .env/llama-native" >&2
rm -rf "$prefix"
scripts/llama-source.sh "$prefix/source"
CC=cc CXX=c++ cmake -S "$prefix/source" -B "$prefix" -G Ninja --log-level=ERROR \
  -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DGIT_EXECUTABLE=false -DGGML_{BLAS,CCACHE}=OFF \
  -DLLAMA_BUILD_{APP,EXAMPLES,SERVER,TESTS,UI}=OFF -DLLAMA_{OPENSSL,USE_PREBUILT_UI}=OFF >&2
cmake --build "$prefix" --parallel "${JOBS:-$(getconf _NPROCESSORS_ONLN)}" \
  --target llama-imatrix llama-quantize llama-perplexity llama-bench >&2
wanted >"$prefix/.installed-from"
