# The kernels and their tests alone, for 64-bit Arm under qemu-user. See `make test-arm`.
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

enable_testing()
add_test(NAME kernels_on_arm COMMAND kernels_test)
