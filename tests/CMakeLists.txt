find_package(GTest REQUIRED)
include(GoogleTest)

# One test program a module, from unit/MODULE/*.cpp.
set(torch_modules model round measure eval)
set(readers_of_models source target model measure)
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*)
foreach(module IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS unit/${module}/*.cpp)
  if(NOT TARGET bitwright_${module} OR NOT sources)
    continue()
  endif()
  add_executable(${module}_test ${sources})
  target_include_directories(${module}_test PRIVATE unit)
  target_compile_definitions(${module}_test PRIVATE BITWRIGHT_FIXTURES="fixtures")
  target_link_libraries(
    ${module}_test PRIVATE bitwright_${module} GTest::gmock GTest::gtest_main hwy::hwy)
  if(module IN_LIST readers_of_models)
    target_link_libraries(${module}_test PRIVATE bitwright_family)
  endif()
  if(module IN_LIST torch_modules)
    bitwright_use_torch(${module}_test)
  endif()
  gtest_discover_tests(
    ${module}_test DISCOVERY_MODE PRE_TEST WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

# The program on a GPU that is played by the CPU. Its objects take the place of gpu/absent.cpp.
add_library(mock_gpu OBJECT mock_gpu/mock_gpu.cpp)
target_link_libraries(mock_gpu PRIVATE bitwright_round)
bitwright_use_torch(mock_gpu)
add_executable(bitwright_on_mock_gpu)
target_link_libraries(bitwright_on_mock_gpu PRIVATE mock_gpu bitwright_cli)
if(TARGET bitwright_cuda)
  bitwright_use_cuda(round_test)
else()
  target_link_libraries(round_test PRIVATE mock_gpu)
endif()

# Programs that show internal results to the Python tests: probes/MODULE_probe.cpp.
file(GLOB probes CONFIGURE_DEPENDS probes/*_probe.cpp)
foreach(source IN LISTS probes)
  cmake_path(GET source STEM probe)
  string(REPLACE "_probe" "" module ${probe})
  add_executable(${probe} ${source})
  target_link_libraries(${probe} PRIVATE bitwright_${module})
endforeach()

target_link_libraries(text_probe PRIVATE bitwright_family)
target_link_libraries(traced_probe PRIVATE bitwright_target)
bitwright_use_torch(traced_probe)

add_subdirectory(fuzz)

# For clang-tidy to see. test_install.py links it, against an installed package.
add_library(shrink OBJECT ${PROJECT_SOURCE_DIR}/examples/shrink/main.cpp)
target_link_libraries(shrink PRIVATE bitwright::bitwright)
