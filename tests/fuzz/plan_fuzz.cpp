// Plans, costs, records and published mixes, with all that is made from them.

#include <functional>

#include "base/error.h"
#include "fuzz.h"
#include "plan/costs_file.h"
#include "report/views.h"

void bitwright::read_input(std::string_view input, const fs::path& folder) {
  const fs::path path = put(folder / "input.json", input);
  int taken = 0;
  const auto attempt = [&](const std::function<void()>& use) {
    try {
      use();
      ++taken;
      return true;
    } catch (const InputError&) {
      return false;
    }
  };
  attempt([&] { read_plan(path); });
  attempt([&] { size_curve(read_costs(path).table, Solver::Exact); });
  if (std::vector<Record> records; attempt([&] { records = read_records(path); })) {
    attempt([&] { ladder_view(records); });
    for (const char* view :
         {"html", "card", "fidelity", "experts", "selection", "optiq", "manifest"})
      attempt([&] { named_view(records, view); });
  }
  if (taken == 0) refuse("no reader takes it");
}
