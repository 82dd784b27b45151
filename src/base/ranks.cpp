#include "base/ranks.h"

#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace bitwright {
namespace {

// MPI counts in int, and copies what it reduces.
constexpr std::size_t kBytesAtOnce = 1 << 22;

struct World {
  bool joined = false;
  Share rank;
  Share on_this_machine;
};

World& world() {
  static World instance;
  return instance;
}

// MPI's own errors end the job, so no call's result is looked at.
template <typename T>
void reduce(std::span<T> values, MPI_Datatype type, MPI_Op operation) {
  if (this_rank().count == 1) return;
  constexpr std::size_t kStep = kBytesAtOnce / sizeof(T);
  for (std::size_t first = 0; first < values.size(); first += kStep) {
    const auto count = static_cast<int>(std::min(kStep, values.size() - first));
    MPI_Allreduce(MPI_IN_PLACE, &values[first], count, type, operation, MPI_COMM_WORLD);
  }
}

}  // namespace

void join_ranks() {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return;
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  world().joined = true;
  MPI_Comm_rank(MPI_COMM_WORLD, &world().rank.index);
  MPI_Comm_size(MPI_COMM_WORLD, &world().rank.count);
  MPI_Comm machine = nullptr;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &world().on_this_machine.index);
  MPI_Comm_size(machine, &world().on_this_machine.count);
  MPI_Comm_free(&machine);
}

void leave_ranks() {
  if (world().joined) MPI_Finalize();
  world() = {};
}

Windows Share::of(const Windows& all) const {
  const auto start = [&](int part) {
    return all.ids.begin() + Share{part, count}.first_of(all.count()) * all.length;
  };
  return {.length = all.length, .ids = {start(index), start(index + 1)}};
}

Share this_rank() { return world().rank; }

Share rank_on_this_machine() { return world().on_this_machine; }

std::vector<Json> gather(const Json& own) {
  const int ranks = this_rank().count;
  if (ranks == 1) return std::vector<Json>(1, own);
  const std::vector<std::uint8_t> sent = Json::to_cbor(own);  // which keeps infinities
  const auto size = static_cast<int>(sent.size());
  std::vector<int> sizes(ranks);
  MPI_Allgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, MPI_COMM_WORLD);
  std::vector<int> starts(ranks + 1);
  std::partial_sum(sizes.begin(), sizes.end(), starts.begin() + 1);
  std::vector<std::uint8_t> received(starts.back());
  MPI_Allgatherv(sent.data(), size, MPI_BYTE, received.data(), sizes.data(), starts.data(),
                 MPI_BYTE, MPI_COMM_WORLD);
  std::vector<Json> all(ranks);
  for (int i = 0; i < ranks; ++i) {
    all[i] = Json::from_cbor(received.begin() + starts[i], received.begin() + starts[i + 1]);
  }
  return all;
}

void sum_over_ranks(std::span<float> values) { reduce(values, MPI_FLOAT, MPI_SUM); }

void sum_over_ranks(std::span<double> values) { reduce(values, MPI_DOUBLE, MPI_SUM); }

float largest_over_ranks(float own) {
  reduce(std::span(&own, 1), MPI_FLOAT, MPI_MAX);
  return own;
}

bool true_on_every_rank(bool own) { return largest_over_ranks(own ? 0 : 1) == 0; }

void copy_from_leader(std::span<float> values) {
  if (!is_leader()) std::ranges::fill(values, 0);
  merge_over_ranks(std::as_writable_bytes(values));
}

void merge_over_ranks(std::span<std::byte> bytes) { reduce(bytes, MPI_BYTE, MPI_BOR); }

void wait_for_ranks() {
  if (this_rank().count > 1) MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace bitwright
