add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# The modules also make up the shared library, which shows only the public header. Programs take the
# same flags, since they share a precompiled header with the modules.
add_compile_options(-fPIC -fvisibility=hidden)
if(BITWRIGHT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()
add_compile_definitions(BITWRIGHT_VERSION="${PROJECT_VERSION}")

# In the build tree, bitwright_tables lies beside the programs.
if(APPLE)
  set(origin @loader_path)
else()
  set(origin $ORIGIN)
endif()
list(APPEND CMAKE_BUILD_RPATH ${origin})

# Lets `target` and its users write #include "folder/file.h" without seeing the rest of src/.
function(bitwright_expose_headers target folder)
  set(root ${PROJECT_BINARY_DIR}/include/${folder})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${folder} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${root})
endfunction()

# Gives `target` LibTorch, through the one precompiled header that `model` owns.
function(bitwright_use_torch target)
  target_link_libraries(${target} PRIVATE Torch::cpu)
  if(target STREQUAL "bitwright_model")
    target_precompile_headers(${target} PRIVATE [["model/torch.h"]])
  else()
    target_precompile_headers(${target} REUSE_FROM bitwright_model)
  endif()
endfunction()

# Builds src/NAME as a static library. USES lists modules and libraries that its headers need. No
# time is spent in a COLD module, so it is optimized less, which compiles sooner.
function(bitwright_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "TORCH;COLD" "" "USES;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/src/llama/helper/")  # a program of its own
  add_library(bitwright_${name} STATIC ${sources})
  bitwright_expose_headers(bitwright_${name} ${name})
  list(TRANSFORM arg_USES PREPEND bitwright_ REGEX "^[a-z]+$")
  target_link_libraries(bitwright_${name} PUBLIC ${arg_USES} PRIVATE ${arg_PRIVATE})
  if(arg_COLD)
    target_compile_options(bitwright_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  if(arg_TORCH)
    bitwright_use_torch(bitwright_${name})
  endif()
  include(src/${name}/generated.cmake OPTIONAL)
endfunction()
