# cmake -S . -B build -DCMAKE_PREFIX_PATH=WHERE_BITWRIGHT_IS_INSTALLED && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(shrink LANGUAGES CXX)

find_package(bitwright 0.2 REQUIRED)
add_executable(shrink main.cpp)
target_link_libraries(shrink PRIVATE bitwright::bitwright)
