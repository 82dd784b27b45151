#include "text/tables.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/error.h"

namespace bitwright {

const Tables& tables(const fs::path& file) {
  if (std::getenv(kPythonVariable) != nullptr) return pyarrow_tables();
  static const Tables& loaded = *[&] {
    void* library = dlopen("libbitwright_tables.so", RTLD_LAZY | RTLD_LOCAL);
    void* symbol = library == nullptr ? nullptr : dlsym(library, "kBitwrightTables");
    if (symbol == nullptr) {
      refuse("reading {} takes Arrow, which cannot be loaded ({}); give text or JSON Lines instead",
             file.string(), dlerror());
    }
    return static_cast<const Tables*>(symbol);
  }();
  return loaded;
}

}  // namespace bitwright
