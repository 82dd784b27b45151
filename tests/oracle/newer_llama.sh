#!/usr/bin/env bash
# Builds llama.cpp into .env/llama-newer, for the architectures that the one in .env/oracles lacks.
# Does nothing if it was built from the same files.
set -euo pipefail
cd "$(dirname "$0")/../.."

prefix=$PWD/.env/llama-newer
wanted() { cat .env/build/.installed-from scripts/llama-source.sh tests/oracle/newer_llama.sh; }

if wanted | cmp -s - "$prefix/.installed-from"; then exit 0; fi

echo "Building llama.cpp into .env/llama-newer" >&2
export CONDA_PREFIX=$PWD/.env/build PATH=$PWD/.env/build/bin:$PATH
rm -rf "$prefix"
scripts/llama-source.sh "$prefix/source"
cp -R "$prefix/source/models/templates" "$prefix/templates"

# It runs tiny models alone, so only ggml's inner loops, which are in C, are optimised at all.
# Without git and with relative paths in unity files, every clone gives ccache the same sources.
CC=cc CXX=c++ cmake -S "$prefix/source" -B "$prefix" -G Ninja --log-level=ERROR \
  -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE=-O1 -DCMAKE_CXX_FLAGS_RELEASE=-O0 \
  -DCMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache -DCMAKE_UNITY_BUILD_RELOCATABLE=ON \
  -DGIT_EXECUTABLE=false -DGGML_{BLAS,CCACHE,CPU_REPACK,LLAMAFILE,METAL,OPENMP}=OFF \
  -DLLAMA_BUILD_{APP,EXAMPLES,SERVER,TESTS,UI}=OFF -DLLAMA_{OPENSSL,USE_PREBUILT_UI}=OFF
cmake --build "$prefix" --parallel "${JOBS:-2}" --target llama-results llama-tokenize mtmd
wanted >"$prefix/.installed-from"
