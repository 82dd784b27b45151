# Everything that building bitwright needs. `make build` installs it into .env/build, as for a
# machine with glibc 2.28, so that the wheel runs wherever PyTorch's does.
name: bitwright
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler >=2  # on a Mac, std::stop_token takes libc++ 20
  - cmake >=3.28
  - ninja >=1.11
  - ccache >=4.8
  - pkg-config
  - libtorch >=2.11,<2.15 cpu*
  - onednn >=3.6,<4 omp*
  - libhwy >=1.2,<2
  - cli11 >=2.4,<3
  - nlohmann_json >=3.11,<4
  - libcurl >=8,<9
  - openssl >=3,<4
  - pcre2 >=10.42,<11
  - libutf8proc >=2.9,<3
  - fmt >=11
  - yaml-cpp >=0.8,<0.10
  - libarrow >=20 *cpu
  - libparquet >=20 *cpu
  - libsentencepiece >=0.2,<0.3
  - openmpi >=5,<6
  - llama.cpp 9222 cpu*  # for libggml-base, which has the codebooks and decodes GGUF
  - gtest >=1.14,<2
  - gmock >=1.14,<2
  - benchmark >=1.8,<2
