# Compiles every source for 64-bit Arm, and runs the kernels' tests under qemu-user. See
# `make test-arm`.
cmake_minimum_required(VERSION 3.28)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../..)
set(tools ${root}.env/arm-tools)
set(libraries ${root}.env/arm-libraries)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER ${tools}/bin/aarch64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${tools}/bin/aarch64-conda-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR ${tools}/bin/qemu-execve-aarch64
    -L ${tools}/aarch64-conda-linux-gnu/sysroot)
set(CMAKE_PREFIX_PATH ${libraries})
project(bitwright_arm LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(GOOGLETEST /usr/src/googletest CACHE PATH "GoogleTest's sources, as Debian's `googletest` has them")
add_subdirectory(${GOOGLETEST} googletest EXCLUDE_FROM_ALL SYSTEM)
find_package(fmt REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
include(${root}cmake/highway.cmake)

file(GLOB sources CONFIGURE_DEPENDS ${root}src/kernels/*.cpp ${root}tests/unit/kernels/*.cpp)
add_executable(kernels_test ${sources} ${root}src/base/float_types.cpp ${root}src/base/parallel.cpp
               ${root}tests/unit/base/float_types_test.cpp)
target_compile_options(kernels_test PRIVATE -O2)
target_include_directories(kernels_test PRIVATE ${root}src ${root}tests/unit)
target_link_libraries(kernels_test PRIVATE hwy::hwy fmt::fmt OpenMP::OpenMP_CXX gmock_main)

# Nothing links these, so the build environment's headers stand in for Arm's own libraries.
file(GLOB_RECURSE plain CONFIGURE_DEPENDS ${root}src/*.cpp)
list(REMOVE_ITEM plain ${sources})
set(with_torch ${plain})
list(FILTER with_torch INCLUDE REGEX "/src/(model|round|measure|eval)/[^/]+$")
list(REMOVE_ITEM plain ${with_torch})
foreach(part plain with_torch)
  add_library(${part} OBJECT ${${part}})
  target_compile_options(
    ${part} PRIVATE -Wall -Wextra -Wno-missing-field-initializers -Wno-psabi -Werror
                    -idirafter${root}.env/build/include
                    -idirafter${root}.env/build/include/torch/csrc/api/include)
  target_compile_definitions(${part} PRIVATE BITWRIGHT_VERSION="0")
  target_include_directories(${part} PRIVATE ${root}src ${root}include)
  target_link_libraries(${part} PRIVATE hwy::hwy fmt::fmt OpenMP::OpenMP_CXX)
endforeach()
target_precompile_headers(plain PRIVATE <fmt/ranges.h> <filesystem> <nlohmann/json.hpp> <regex>)
target_precompile_headers(with_torch PRIVATE ${root}src/model/torch.h <nlohmann/json.hpp>)

enable_testing()
add_test(NAME kernels_on_arm COMMAND kernels_test)
