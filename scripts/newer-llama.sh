#!/usr/bin/env bash
# Usage: newer-llama.sh TARGET...
# Builds those parts of llama.cpp in .env/llama-newer. The wheel ships its libraries, and the tests
# use it for the architectures that conda-forge's lacks.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$PWD/.env/llama-newer
export CONDA_PREFIX=$PWD/.env/build PATH=$PWD/.env/build/bin:$PATH
wanted() { cat .env/build/.installed-from scripts/{llama-source.sh,newer-llama.sh,newer-llama.cmake}; }

if ! wanted | cmp -s - "$prefix/.installed-from"; then
  echo "Building llama.cpp into .env/llama-newer" >&2
  rm -rf "$prefix"
  scripts/llama-source.sh "$prefix/source"
  cp -R "$prefix/source/models/templates" "$prefix/templates"
  # Without git and with relative paths in unity files, every clone gives ccache the same sources.
  # The instruction sets are those of x86-64 since 2013, and mean nothing on Arm.
  CC=cc CXX=c++ cmake -S "$prefix/source" -B "$prefix" -G Ninja --log-level=ERROR \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_{C,CXX}_FLAGS_RELEASE=-DNDEBUG \
    -DCMAKE_PROJECT_llama.cpp_INCLUDE="$PWD/scripts/newer-llama.cmake" \
    -DCMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache -DCMAKE_UNITY_BUILD_RELOCATABLE=ON \
    -DGIT_EXECUTABLE=false -DGGML_{BLAS,CCACHE,CPU_REPACK,METAL,NATIVE}=OFF \
    -DGGML_{SSE42,AVX,AVX2,BMI2,F16C,FMA}=ON -DLLAMA_BUILD_TESTS=ON \
    -DLLAMA_BUILD_{APP,EXAMPLES,SERVER,UI}=OFF -DLLAMA_{OPENSSL,USE_PREBUILT_UI}=OFF
  wanted >"$prefix/.installed-from"
fi
cmake --build "$prefix" --parallel "${JOBS:-2}" --target "$@"
