# The shared library behind the public header, and what `cmake --install` lays down.
include(CMakePackageConfigHelpers)

set(BITWRIGHT_RUNTIME lib CACHE STRING "Where LibTorch and the rest will be, within the prefix")

# Whole, since nothing in the library itself calls the commands.
add_library(bitwright_shared SHARED $<TARGET_OBJECTS:bitwright_pipeline>)
add_library(bitwright::bitwright ALIAS bitwright_shared)
target_link_libraries(bitwright_shared PRIVATE bitwright_pipeline)
target_compile_features(bitwright_shared INTERFACE cxx_std_20)
target_include_directories(
  bitwright_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
# A user's compiler may come with an older C++ library than LibTorch needs.
target_link_directories(bitwright_shared INTERFACE $<INSTALL_INTERFACE:${BITWRIGHT_RUNTIME}>)
set_target_properties(
  bitwright_shared PROPERTIES OUTPUT_NAME bitwright EXPORT_NAME bitwright
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# The second place is that of bitwright_tables.
set(runtime_path ${origin}/../${BITWRIGHT_RUNTIME} ${origin}/../lib)
list(REMOVE_DUPLICATES runtime_path)
set(libraries bitwright_shared)
if(BITWRIGHT_ARROW)
  list(APPEND libraries bitwright_tables)
  install(TARGETS bitwright_tables LIBRARY DESTINATION lib)
endif()
set_target_properties(bitwright bitwright-llama ${libraries} PROPERTIES INSTALL_RPATH "${runtime_path}")

install(TARGETS bitwright bitwright-llama)
install(TARGETS bitwright_shared EXPORT bitwright LIBRARY DESTINATION lib)
install(DIRECTORY include/ DESTINATION include)
install(EXPORT bitwright NAMESPACE bitwright:: FILE bitwright-config.cmake
        DESTINATION lib/cmake/bitwright)
write_basic_package_version_file(bitwright-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/bitwright-config-version.cmake DESTINATION lib/cmake/bitwright)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION share/doc/bitwright)
install(DIRECTORY docs examples DESTINATION share/doc/bitwright)

# conda's GCC adds its own environment to every search path, and CMake would leave that there.
if(NOT APPLE)
  list(JOIN runtime_path : runtime_path)
  list(TRANSFORM libraries REPLACE .+ "lib/$<TARGET_FILE_NAME:\\0>")
  foreach(file bin/bitwright bin/bitwright-llama ${libraries})
    install(CODE "file(RPATH_SET FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${file}\"
                       NEW_RPATH [[${runtime_path}]])")
  endforeach()
endif()
