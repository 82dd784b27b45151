# What the wheel has beside python/bitwright. packaging/repair.py then adds the libraries.
install(TARGETS bitwright bitwright-llama RUNTIME DESTINATION bitwright/bin)
set_target_properties(bitwright bitwright-llama PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(bitwright-llama PROPERTIES INSTALL_RPATH ${BITWRIGHT_LLAMA}/bin)

# From the headers that were compiled against, for the launcher to hold the installed torch to.
file(READ ${TORCH_INCLUDE_DIR}/torch/headeronly/version.h header)
string(REGEX MATCH "TORCH_VERSION_MAJOR ([0-9]+).*TORCH_VERSION_MINOR ([0-9]+)" _ "${header}")
file(WRITE ${PROJECT_BINARY_DIR}/torch-version "${CMAKE_MATCH_1}.${CMAKE_MATCH_2}")
install(FILES ${PROJECT_BINARY_DIR}/torch-version DESTINATION bitwright/bin)
