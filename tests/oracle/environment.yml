# The stock runtimes that the tests compare against. `make test` installs this into .env/oracles,
# and then requirements.txt.
name: bitwright-oracles
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python =3.12
  - pip
  - llama.cpp 9222 cpu*
  - ollama * cpu*
  - pytorch-cpu =2.13
  - accelerate
  - torchvision * cpu*
