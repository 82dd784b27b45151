find_package(benchmark REQUIRED)

add_executable(kernel_bench kernels.cpp)
target_include_directories(kernel_bench PRIVATE ${PROJECT_SOURCE_DIR}/tests/unit)
target_link_libraries(kernel_bench PRIVATE bitwright_round ggml::base benchmark::benchmark)
bitwright_use_torch(kernel_bench)

# The program, with an object that takes the place of base/parallel.cpp.
add_executable(bitwright_on_many_cores task_graph.cpp)
target_link_libraries(bitwright_on_many_cores PRIVATE bitwright_cli OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# The program, with steps of the method that can be left out.
add_library(whole_method OBJECT ${PROJECT_SOURCE_DIR}/src/round/method.cpp)
target_include_directories(whole_method PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(whole_method PRIVATE method_for=whole_method_for)
add_executable(bitwright_ablated ablation.cpp)
target_link_libraries(bitwright_ablated PRIVATE whole_method bitwright_cli)
