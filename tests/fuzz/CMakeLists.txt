# NAME_fuzz is a fuzzer in the sanitized build. In any other it is a test that reads the seeds.
add_library(fuzz_driver OBJECT driver.cpp)
target_include_directories(fuzz_driver PUBLIC ../unit)
target_link_libraries(fuzz_driver PUBLIC bitwright_base)
if(BITWRIGHT_SANITIZE)
  target_compile_definitions(fuzz_driver PRIVATE BITWRIGHT_LIBFUZZER)
  target_link_options(fuzz_driver INTERFACE -fsanitize=fuzzer)
  # Coverage would slow the arithmetic, so only the modules that read files have it.
  foreach(module base checkpoint text plan report target)
    target_compile_options(bitwright_${module} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
endif()

set(names safetensors gguf tokenizer plan)
set(modules checkpoint target text report)
foreach(name module IN ZIP_LISTS names modules)
  add_executable(${name}_fuzz ${name}_fuzz.cpp)
  target_link_libraries(${name}_fuzz PRIVATE fuzz_driver bitwright_${module})
  add_test(NAME ${name}_seeds COMMAND ${name}_fuzz ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name}
                                      $<$<BOOL:${BITWRIGHT_SANITIZE}>:-runs=0>)
endforeach()
