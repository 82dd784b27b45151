#!/usr/bin/env bash
# Usage: install-runtime.sh FOLDER
# Makes FOLDER an environment with the very libraries that the build linked, and no build tools.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

wanted=()
for record in "$root"/.env/build/conda-meta/*.json; do
  [[ $(basename "$record" .json) =~ ^(.+)-([^-]+)-([^-]+)$ ]]
  case ${BASH_REMATCH[1]} in
    libtorch | onednn | libhwy | libcurl | openssl | pcre2 | libutf8proc | fmt | yaml-cpp | \
      libarrow | libparquet | \
      libsentencepiece | openmpi | llama.cpp | libstdcxx | libcxx | _openmp_mutex)
      wanted+=("${BASH_REMATCH[1]}==${BASH_REMATCH[2]}=${BASH_REMATCH[3]}") ;;
  esac
done

if [[ -d $1/conda-meta ]]; then
  action=install
elif [[ -e $1 ]]; then
  echo "$1 exists and is not a conda environment; move it, or choose another PREFIX." >&2
  exit 1
else
  action=create
fi
echo "Installing bitwright's libraries into $1" >&2
"$root/scripts/conda.sh" $action --yes --quiet --prefix "$1" --override-channels \
  --channel conda-forge "${wanted[@]}"
