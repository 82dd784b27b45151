# What reads Parquet, CSV and compressed text. It alone links Arrow, and `text` loads it on demand.
if(NOT BITWRIGHT_ARROW)
  return()
endif()

pkg_check_modules(parquet REQUIRED IMPORTED_TARGET parquet)
add_library(bitwright_tables MODULE src/tables/arrow.cpp)
target_include_directories(
  bitwright_tables PRIVATE ${PROJECT_BINARY_DIR}/include/base ${PROJECT_BINARY_DIR}/include/text)
target_link_libraries(bitwright_tables PRIVATE PkgConfig::parquet nlohmann_json::nlohmann_json)
add_dependencies(bitwright_text bitwright_tables)
