find_package(benchmark REQUIRED)

add_executable(kernel_bench kernels.cpp)
target_include_directories(kernel_bench PRIVATE ${PROJECT_SOURCE_DIR}/tests/unit)
target_link_libraries(kernel_bench PRIVATE bitwright_round ggml::base benchmark::benchmark)
bitwright_use_torch(kernel_bench)
