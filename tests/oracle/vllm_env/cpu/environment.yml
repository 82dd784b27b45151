# What compiles and runs vLLM on a CPU. `make test-vllm` installs this into .env/vllm-cpu, and then
# requirements.txt.
name: bitwright-vllm-cpu
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python =3.12
  - pip
  - pytorch-cpu =2.13
  - torchvision * cpu*
  - onednn >=3.13,<4 omp*
  - libnuma
  - cxx-compiler >=1.10
  - cmake >=3.28
  - ninja
