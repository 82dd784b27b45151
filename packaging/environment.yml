# `make package` installs this into .env/packaging.
name: bitwright-packaging
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rattler-build >=0.60
