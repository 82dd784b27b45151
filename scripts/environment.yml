# Formatters and linters. `make lint` installs this into .env/lint.
name: bitwright-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.12
  - clang-tools =22
  - clangxx =22
  - libcxx-devel =22
  - ruff
  - actionlint
  - shellcheck
  - mypy
