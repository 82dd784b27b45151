# Defines corpus_files(). Raw string literals compile far faster than arrays of numbers.
file(GLOB corpus_paths CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/corpus/*.txt ${PROJECT_SOURCE_DIR}/corpus/*.jsonl)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${corpus_paths})

set(corpus_entries "")
foreach(corpus_path IN LISTS corpus_paths)
  cmake_path(GET corpus_path FILENAME corpus_name)
  file(READ ${corpus_path} corpus_text)
  string(APPEND corpus_entries "{\"${corpus_name}\", R\"corpus(${corpus_text})corpus\"sv},\n")
endforeach()

set(corpus_source ${PROJECT_BINARY_DIR}/generated/corpus.cpp)
file(WRITE ${corpus_source}.new "#include \"text/corpus.h\"
std::span<const bitwright::CorpusFile> bitwright::corpus_files() {
using std::string_view_literals::operator\"\"sv;
static constexpr CorpusFile kFiles[] = {
${corpus_entries}};
return kFiles;
}
")
file(COPY_FILE ${corpus_source}.new ${corpus_source} ONLY_IF_DIFFERENT)
target_sources(bitwright_text PRIVATE ${corpus_source})
