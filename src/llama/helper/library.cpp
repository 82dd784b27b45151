#include "library.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

namespace bitwright::llama {
namespace {

// libllama has one log for the process.
std::string logged;
std::string first_error;

void keep(ggml_log_level level, const char* text, void* /*data*/) {
  logged += text;
  if (level == GGML_LOG_LEVEL_ERROR && first_error.empty()) first_error = text;
}

void clear_log() {
  logged.clear();
  first_error.clear();
}

// Empty unless `line` has both.
std::string between(const std::string& line, const std::string& before, const std::string& after) {
  const std::size_t start = line.find(before);
  if (start == std::string::npos) return "";
  const std::size_t end = line.find(after, start + before.size());
  if (end == std::string::npos) return "";
  return line.substr(start + before.size(), end - start - before.size());
}

// Settings and calls that have had two forms have an overload for each. The first is taken wherever
// it compiles, and neither names what the other's release lacks.
struct Decoding {
  template <class ProcessType>
  operator ProcessType() const {
    return static_cast<ProcessType>(1);
  }
};

template <class Context>
auto process(Context* context, const std::vector<llama_token>& ids, llama_pos position,
             int /*preferred*/) -> decltype(llama_batch_ext_init(context), 0) {
  auto* batch = llama_batch_ext_init(context);
  for (const llama_token id : ids) {
    const std::int32_t index = llama_batch_ext_add_token(batch, 0, id);
    const std::array<llama_pos, 4> axes{position, position, position, position};
    llama_batch_ext_set_pos(batch, index, axes.data());
    llama_batch_ext_set_output_logits(batch, index, true);
    ++position;
  }
  const int status = llama_process(context, Decoding(), batch);
  llama_batch_ext_free(batch);
  return status;
}

template <class Context>
int process(Context* context, std::vector<llama_token> ids, llama_pos /*position*/,
            char /*otherwise*/) {
  std::vector<std::int8_t> wanted(ids.size(), 1);
  return llama_decode(context, {static_cast<std::int32_t>(ids.size()), ids.data(), nullptr, nullptr,
                                nullptr, nullptr, wanted.data()});
}

template <class Settings>
auto never_map(Settings& settings, int /*preferred*/) -> decltype(void(settings.load_mode)) {
  settings.load_mode = {};
}

template <class Settings>
void never_map(Settings& settings, char /*otherwise*/) {
  settings.use_mmap = false;
}

bool is_wanted(ggml_backend_dev_t device, Load load) {
  const auto type = ggml_backend_dev_type(device);
  return type == GGML_BACKEND_DEVICE_TYPE_CPU || load == Load::OnGpu ||
         (type == GGML_BACKEND_DEVICE_TYPE_ACCEL && load == Load::OnCpu);
}

}  // namespace

void start_library(Load load) {
  llama_log_set(keep, nullptr);
#ifdef LLAMA_BACKEND_FOLDER
  if (ggml_backend_reg_count() == 0) ggml_backend_load_all_from_path(LLAMA_BACKEND_FOLDER);
#endif
  llama_backend_init();
  for (std::size_t i = ggml_backend_reg_count(); i-- > 0;) {
    ggml_backend_reg_t backend = ggml_backend_reg_get(i);
    if (ggml_backend_reg_dev_count(backend) > 0 &&
        !is_wanted(ggml_backend_reg_dev_get(backend, 0), load))
      ggml_backend_unload(backend);
  }
}

bool has_gpu() {
  return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU) != nullptr ||
         ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_IGPU) != nullptr;
}

void reject(const std::string& what) {
  std::string cause = first_error.substr(0, first_error.find('\n'));
  if (const std::size_t end = cause.find(": "); end < cause.find(' '))  // a function's name
    cause.erase(0, end + 2);
  throw Unusable("llama.cpp cannot " + what + (cause.empty() ? "" : ": " + cause));
}

llama_model_ptr load_model(const std::string& path, Load load) {
  clear_log();
  llama_model_params settings = llama_model_default_params();
  settings.n_gpu_layers = 0;
  settings.use_extra_bufts = false;  // they are copies of the weights
  settings.vocab_only = load == Load::Words;
  settings.no_alloc = load == Load::Shapes;
  if (load == Load::Shapes) never_map(settings, 0);
  llama_model_ptr model(llama_model_load_from_file(path.c_str(), settings));
  if (!model) reject("load " + path);
  return model;
}

llama_context_params context_settings(std::size_t length, std::size_t batch, int threads) {
  llama_context_params settings = llama_context_default_params();
  settings.n_ctx = length;
  settings.n_batch = settings.n_ubatch = batch;
  settings.n_threads = settings.n_threads_batch = threads;
  return settings;
}

llama_context_ptr make_context(llama_model* model, const llama_context_params& settings) {
  clear_log();
  if (llama_model_has_encoder(model) || !llama_model_has_decoder(model) ||
      llama_model_is_diffusion(model)) {
    throw Unusable("this model does not predict each token from those before it");
  }
  llama_context_ptr context(llama_init_from_model(model, settings));
  if (!context) reject("run this model");
  return context;
}

int decode(llama_context* context, const std::vector<std::int32_t>& ids, std::int32_t first) {
  clear_log();
  if (first == 0) llama_memory_clear(llama_get_memory(context), /*data=*/false);
  return process(context, ids, first, 0);
}

// A dry run logs "[ 3/ 254] blk.0.attn_k.weight - [...], ... size = 0.50 MiB -> 0.14 MiB (q4_K)".
std::vector<std::string> preset_types(const std::string& path, std::int64_t file_type, bool pure) {
  clear_log();
  const float one = 1;
  const std::array<llama_model_imatrix_data, 2> imatrix{{{"none", &one, 1}, {}}};
  llama_model_quantize_params settings = llama_model_quantize_default_params();
  settings.ftype = static_cast<llama_ftype>(file_type);
  settings.pure = pure;
  settings.allow_requantize = settings.dry_run = true;
  settings.imatrix = imatrix.data();
  if (llama_model_quantize(path.c_str(), "", &settings) != 0) reject("quantize " + path);
  std::vector<std::string> found;
  std::istringstream lines(logged);
  for (std::string line; std::getline(lines, line);) {
    const std::string type = between(line, " MiB (", ")");
    if (line.rfind('[', 0) != 0 || type.empty()) continue;
    found.insert(found.end(), {between(line, "] ", " "), type});
  }
  return found;
}

// Each part of the memory logs "llama_kv_cache: size = 224.00 MiB (...".
std::int64_t cache_bytes(llama_model* model, std::int64_t tokens) {
  constexpr std::int64_t kUsualBatch = 512;
  llama_context_params settings = context_settings(tokens, std::min(tokens, kUsualBatch), 1);
  settings.swa_full = false;
  make_context(model, settings);
  double mebibytes = 0;
  std::istringstream lines(logged);
  for (std::string line; std::getline(lines, line);) {
    if (line.find("buffer") == std::string::npos)
      mebibytes += std::strtod(between(line, " size = ", " MiB").c_str(), nullptr);
  }
  return static_cast<std::int64_t>(mebibytes * (1 << 20));
}

}  // namespace bitwright::llama
