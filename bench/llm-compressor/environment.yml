# llm-compressor needs an older transformers than the tests use, so it lives in .env/llm-compressor.
name: bitwright-llm-compressor
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python =3.12
  - pip
  - pytorch-cpu =2.13
