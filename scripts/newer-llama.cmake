# Included into llama.cpp's project. Only the libraries that the wheel ships are optimized, since
# the tools run tiny models alone and would take minutes longer to compile.
function(optimize_libraries)
  target_compile_options(ggml-base PRIVATE -O2)
  target_compile_options(ggml-cpu PRIVATE -O3)
  target_compile_options(llama PRIVATE -O1)
endfunction()
cmake_language(DEFER CALL optimize_libraries)
