# `make package` builds this with rattler-build. The bounds are those of environment.yml.
package:
  name: bitwright
  version: 0.2.0

source:
  path: ..

build:
  script:
    - cmake -S . -B build-conda -G Ninja $CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release
      -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DCMAKE_INSTALL_PREFIX="$PREFIX"
      -DCMAKE_PREFIX_PATH="$PREFIX" -DBITWRIGHT_TESTS=OFF
    - cmake --build build-conda --parallel "$CPU_COUNT"
    - cmake --install build-conda --strip

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.28
    - ninja >=1.11
    - pkg-config
  host:
    - libtorch >=2.11,<2.15 cpu*
    - onednn >=3.6,<4 omp*
    - libhwy >=1.2,<2
    - cli11 >=2.4,<3
    - nlohmann_json >=3.11,<4
    - libcurl >=8,<9
    - openssl >=3,<4
    - pcre2 >=10.42,<11
    - libutf8proc >=2.9,<3
    - libarrow >=20 *cpu
    - libparquet >=20 *cpu
    - libsentencepiece >=0.2,<0.3
    - libprotobuf
    - libabseil
    - fmt >=11
    - yaml-cpp >=0.8,<0.10
    - openmpi >=5,<6
    - llama.cpp ==9222 cpu*
  run:
    - libtorch * cpu*
    - onednn * omp*
    - llama.cpp ==9222 cpu*

tests:
  - package_contents:
      bin: [bitwright]
      lib: [bitwright]
      include: [bitwright/bitwright.h]
  - script:
      - bitwright --version

about:
  summary: Quantizes a language model to fit a size, and says how much was lost
  license: Apache-2.0
  license_file: LICENSE
