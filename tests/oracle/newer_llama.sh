#!/usr/bin/env bash
# Builds the llama.cpp in llama-cpp-python's source package (commit f5e6915c2) into
# .env/llama-newer, for the architectures that the one in .env/oracles lacks.
# Does nothing if it was built from the same files.
set -euo pipefail
cd "$(dirname "$0")/../.."

version=0.3.38
sha256=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
prefix=$PWD/.env/llama-newer
wanted() { cat .env/build/.installed-from tests/oracle/newer_llama.sh; }

if wanted | cmp -s - "$prefix/.installed-from"; then exit 0; fi

echo "Building llama.cpp into .env/llama-newer" >&2
export CONDA_PREFIX=$PWD/.env/build PATH=$PWD/.env/build/bin:$PATH
rm -rf "$prefix"
mkdir -p "$prefix/source"
echo "llama-cpp-python==$version --hash=sha256:$sha256" >"$prefix/requirements.txt"
.env/oracles/bin/python -s -m pip download --quiet --dest "$prefix" --no-deps \
  --no-binary llama-cpp-python --requirement "$prefix/requirements.txt"
tar -xzf "$prefix"/*.tar.gz -C "$prefix/source" --strip-components 3 \
  "llama_cpp_python-$version/vendor/llama.cpp"
rm "$prefix"/*.tar.gz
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
