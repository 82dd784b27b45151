# What reads Parquet, CSV and compressed text. It alone links Arrow, and `text` loads it on demand.
add_library(bitwright_tables MODULE src/tables/arrow.cpp)
target_include_directories(
  bitwright_tables PRIVATE ${PROJECT_BINARY_DIR}/include/base ${PROJECT_BINARY_DIR}/include/text)
target_link_libraries(bitwright_tables PRIVATE PkgConfig::parquet nlohmann_json::nlohmann_json)

# In the build tree it lies beside the programs.
if(APPLE)
  set(origin @loader_path)
else()
  set(origin $ORIGIN)
endif()
list(APPEND CMAKE_BUILD_RPATH ${origin})
