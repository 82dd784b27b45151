// checkpoint_probe MODEL [--stop-before-weights | --outline FOLDER]
// Prints the folder that MODEL resolves to. Progress goes to standard error, and the exit status is
// that of bitwright.
#include <cstdio>

#include "base/error.h"
#include "checkpoint/hub.h"

namespace {

class PrintedProgress : public bitwright::Progress {
 public:
  void step(std::string_view stage, std::string_view unit, std::int64_t done,
            std::int64_t total) override {
    fmt::print(stderr, "{}: {} {} of {}\n", stage, unit, done, total);
  }
  void note(const std::string& message) override { fmt::print(stderr, "{}\n", message); }
};

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 2) bitwright::refuse("usage: checkpoint_probe MODEL [OPTION]");
    PrintedProgress progress;
    if (argc > 3) {
      fmt::print("{}\n", bitwright::outline_model(argv[1], argv[3], progress).folder.string());
      return 0;
    }
    const auto folder = bitwright::resolve_model(argv[1], progress, [&](const auto& small_files) {
      if (argc > 2) bitwright::refuse("stopped at {}", small_files.string());
    });
    fmt::print("{}\n", folder.string());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return dynamic_cast<const bitwright::InputError*>(&error) != nullptr ? 2 : 1;
  }
}
