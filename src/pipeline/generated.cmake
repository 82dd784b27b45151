# Defines build_identity().
file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*)
set(identity_script ${PROJECT_SOURCE_DIR}/cmake/identity.cmake)
set(identity_source ${PROJECT_BINARY_DIR}/generated/identity.cpp)
add_custom_command(
  OUTPUT ${identity_source}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUT=${identity_source}
          -DCOMPILER=${CMAKE_CXX_COMPILER_ID}-${CMAKE_CXX_COMPILER_VERSION} -P ${identity_script}
  DEPENDS ${all_sources} ${identity_script}
  VERBATIM)
target_sources(bitwright_pipeline PRIVATE ${identity_source})
