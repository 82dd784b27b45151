# Defines helper_sources().
file(GLOB helper_paths CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/llama/helper/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${helper_paths})

set(helper_entries "")
foreach(helper_path IN LISTS helper_paths)
  cmake_path(GET helper_path FILENAME helper_name)
  file(READ ${helper_path} helper_text)
  string(APPEND helper_entries "{\"${helper_name}\", R\"helper(${helper_text})helper\"},\n")
endforeach()

set(helper_source ${PROJECT_BINARY_DIR}/generated/helper_sources.cpp)
file(WRITE ${helper_source}.new "#include \"llama/program.h\"
std::span<const bitwright::llama::HelperSource> bitwright::llama::helper_sources() {
static constexpr HelperSource kFiles[] = {
${helper_entries}};
return kFiles;
}
")
file(COPY_FILE ${helper_source}.new ${helper_source} ONLY_IF_DIFFERENT)
target_sources(bitwright_llama PRIVATE ${helper_source})
