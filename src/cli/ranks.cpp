// The only code that sees MPI. Its own errors end the job, so no call's result is looked at.
#include <algorithm>
#include <cstdlib>

#include "cli/process.h"

#ifdef BITWRIGHT_MPI
#include <mpi.h>
#endif

namespace bitwright {
namespace {

bool started_by_mpirun() { return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr; }

// Whether mpirun started other copies of this process, or srun did and lets them meet by PMIx.
bool has_company() {
  const char* count = std::getenv("OMPI_COMM_WORLD_SIZE");
  if (!started_by_mpirun() && std::getenv("PMIX_RANK") != nullptr)
    count = std::getenv("SLURM_STEP_NUM_TASKS");
  return count != nullptr && count != std::string_view("1");
}

}  // namespace

#ifdef BITWRIGHT_MPI
namespace {

// MPI counts in int, and copies what it reduces.
constexpr std::size_t kBytesAtOnce = 1 << 22;

template <typename T>
void reduce(std::span<T> values, MPI_Datatype type, MPI_Op operation) {
  constexpr std::size_t kStep = kBytesAtOnce / sizeof(T);
  for (std::size_t first = 0; first < values.size(); first += kStep) {
    const auto count = static_cast<int>(std::min(kStep, values.size() - first));
    MPI_Allreduce(MPI_IN_PLACE, &values[first], count, type, operation, MPI_COMM_WORLD);
  }
}

struct World final : Exchange {
  void sum(std::span<float> values) const override { reduce(values, MPI_FLOAT, MPI_SUM); }
  void sum(std::span<double> values) const override { reduce(values, MPI_DOUBLE, MPI_SUM); }
  void maximum(std::span<float> values) const override { reduce(values, MPI_FLOAT, MPI_MAX); }
  void bitwise_or(std::span<std::byte> bytes) const override { reduce(bytes, MPI_BYTE, MPI_BOR); }
};

// srun also starts scripts whose tasks each have a command of their own.
bool run_one_command(const Ranks& ranks, std::span<char* const> words) {
  std::string command = std::filesystem::current_path();
  for (const char* word : words) command.append(1, '\0').append(word);
  const std::vector<Json> all = ranks.gather(std::hash<std::string>()(command));
  return std::ranges::count(all, all.front()) == ranks.count();
}

Share share_in(MPI_Comm group) {
  Share share;
  MPI_Comm_rank(group, &share.index);
  MPI_Comm_size(group, &share.count);
  return share;
}

}  // namespace

Ranks join_job(std::span<char* const> words) {
  if (!has_company()) return {};
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm machine = nullptr;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  const Share on_this_machine = share_in(machine);
  MPI_Comm_free(&machine);
  Ranks ranks{share_in(MPI_COMM_WORLD), on_this_machine, std::make_shared<World>()};
  if (started_by_mpirun() || run_one_command(ranks, words)) return ranks;
  MPI_Finalize();
  return {};
}

void leave_job(const Ranks& ranks) {
  if (ranks.exchange) MPI_Finalize();
}
#else
// Copies that knew nothing of each other would only fight over OUT.
Ranks join_job(std::span<char* const> /*words*/) {
  if (!has_company()) return {};
  throw Refusal(
      "this program was built without MPI; start it alone, without mpirun or srun, or build it "
      "with `make build`");
}

void leave_job(const Ranks& /*ranks*/) {}
#endif

}  // namespace bitwright
