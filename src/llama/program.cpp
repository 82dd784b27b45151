#include "llama/program.h"

#include <dlfcn.h>

#include <cstdlib>
#include <random>
#include <regex>

#include "base/error.h"
#include "llama/child.h"

namespace bitwright::llama {
namespace {

constexpr const char* kProgram = "bitwright-llama";
#ifdef __APPLE__
constexpr std::string_view kLibrary = "libllama.dylib";
#else
constexpr std::string_view kLibrary = "libllama.so";
#endif

std::string variable(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? value : otherwise;
}

// Beside the program, or in the bin/ beside the shared library's lib/.
fs::path shipped_program() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&shipped_program), &own);
  fs::path file = own.dli_fname;
  if (!file.filename().string().starts_with("lib") && fs::exists("/proc/self/exe"))
    file = "/proc/self/exe";  // glibc names a program as it was called
  const fs::path folder = fs::canonical(file).parent_path();
  for (const fs::path& place : {folder, folder.parent_path() / "bin"}) {
    if (fs::exists(place / kProgram)) return place / kProgram;
  }
  refuse("{} is missing from {}; install bitwright again, or give --llama", kProgram,
         folder.string());
}

fs::path folder_with(std::string_view file, const fs::path& top,
                     std::initializer_list<const char*> places) {
  for (const char* place : places) {
    if (fs::exists(top / place / file)) return fs::canonical(top / place);
  }
  refuse(
      "--llama {} has no {}; name a llama.cpp that is installed, or a checkout after `cmake -B "
      "build && cmake --build build`",
      top.string(), file);
}

// What a compiler needs to be told. A build folder may be named too, within a checkout or around
// one.
std::vector<std::string> flags_for(const fs::path& top, const fs::path& libraries) {
  const auto headers = [&](std::string_view file) {
    return "-I" + folder_with(file, top,
                              {"include", "ggml/include", "../include", "../ggml/include",
                               "source/include", "source/ggml/include"})
                      .string();
  };
  return {"-std=c++17",
          "-O1",
          "-pthread",
          headers("llama.h"),
          headers("ggml.h"),
          fmt::format("-DLLAMA_BACKEND_FOLDER={:?}", libraries.string()),
          "-L" + libraries.string(),
          "-Xlinker",
          "-rpath",
          "-Xlinker",
          libraries.string(),
#ifndef __APPLE__  // where the linker itself finds the back ends that libggml needs
          "-Xlinker",
          "-rpath-link",
          "-Xlinker",
          libraries.string(),
#endif
          "-lllama",
          "-lggml",
          "-lggml-base"};
}

fs::path cached_place(const std::vector<std::string>& flags, const fs::path& library) {
  std::string all = fmt::to_string(fs::last_write_time(library).time_since_epoch().count());
  for (const std::string& flag : flags) all += flag;
  for (const HelperSource& source : helper_sources()) all += source.text;
  const std::string home = variable("HOME", "");
  const fs::path cache = variable("XDG_CACHE_HOME", home.empty() ? "" : home + "/.cache");
  if (cache.empty()) refuse("--llama needs a cache for its helper; set XDG_CACHE_HOME");
  return cache / "bitwright" / fmt::format("{}-{:016x}", kProgram, std::hash<std::string>()(all));
}

// Another compiler than the one that built a checkout may have too old a C++ library for it.
std::string compiler_for(const fs::path& libraries) {
  const fs::path settings = libraries.parent_path() / "CMakeCache.txt";
  const std::string text = fs::exists(settings) ? read_text(settings) : "";
  std::smatch found;
  const bool known = std::regex_search(text, found, std::regex("\nCMAKE_CXX_COMPILER:\\w+=(.+)"));
  return variable("CXX", known && fs::exists(found.str(1)) ? found.str(1) : "c++");
}

// Returns what went wrong, if anything did.
std::string compile(const std::string& compiler, const std::vector<std::string>& flags,
                    const fs::path& folder, const fs::path& program) {
  std::vector<std::string> words{compiler, "-o", folder / kProgram};
  for (const auto& [name, text] : helper_sources()) {
    write_text(folder / name, text);
    if (name.ends_with(".cpp")) words.push_back(folder / name);
  }
  words.insert(words.end(), flags.begin(), flags.end());
  try {
    std::string fault = Child(words).wait();
    if (fault.empty()) fs::rename(folder / kProgram, program);
    return fault;
  } catch (const InputError& no_compiler) {
    return no_compiler.what();
  }
}

}  // namespace

fs::path helper_program(const fs::path& llama_cpp, Progress& progress) {
  const fs::path top = llama_cpp.empty() ? fs::path(variable("BITWRIGHT_LLAMA", "")) : llama_cpp;
  if (top.empty()) return shipped_program();
  const fs::path libraries = folder_with(kLibrary, top, {"build/bin", "lib", "lib64", "bin"});
  const std::vector<std::string> flags = flags_for(top, libraries);
  fs::path program = cached_place(flags, libraries / kLibrary);
  if (fs::exists(program)) return program;
  progress.note("building a helper for the llama.cpp in " + top.string());
  const fs::path folder = program.string() + fmt::format(".{:08x}", std::random_device()());
  fs::create_directories(folder);
  const std::string fault = compile(compiler_for(libraries), flags, folder, program);
  fs::remove_all(folder);
  if (!fault.empty()) {
    refuse(
        "cannot build the helper for {}, which takes llama.cpp b9222 or later and a C++ compiler "
        "(CXX names one): {}",
        top.string(), fault);
  }
  return program;
}

}  // namespace bitwright::llama
