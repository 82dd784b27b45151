# Run with -P. Writes OUT, which defines build_identity() as a hash of COMPILER and of the sources
# under ROOT. Saved work is keyed by it, since any change to them may change what is measured.
file(GLOB_RECURSE sources RELATIVE ${ROOT} ${ROOT}/src/*)
set(all "${COMPILER}")
foreach(source IN LISTS sources)
  file(SHA256 ${ROOT}/${source} hash)
  string(APPEND all "${source}${hash}")
endforeach()
string(SHA256 identity "${all}")
file(WRITE ${OUT} "namespace bitwright { const char* build_identity() { return \"${identity}\"; } }\n")
