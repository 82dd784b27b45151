#include "graph.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <unordered_map>

namespace bitwright::llama {
namespace {

using Origin = Node::Origin;

static_assert(GGML_MAX_SRC <= Node().sources.size());

bool only_views(ggml_op operation) {
  return operation == GGML_OP_NONE || operation == GGML_OP_VIEW || operation == GGML_OP_RESHAPE ||
         operation == GGML_OP_PERMUTE || operation == GGML_OP_TRANSPOSE;
}

bool is_zero(const ggml_tensor& tensor) {
  const auto* bytes = static_cast<const char*>(tensor.data);
  return bytes == nullptr ||
         std::all_of(bytes, bytes + ggml_nbytes(&tensor), [](char byte) { return byte == 0; });
}

// llama.cpp offers each node to its callback before it computes any, and is then told to stop.
class Tracer {
 public:
  Tracer(llama_model* model, std::size_t length, int threads) {
    llama_context_params settings = context_settings(length, length, threads);
    settings.cb_eval = [](ggml_tensor* tensor, bool /*asks*/, void* self) {
      if ((tensor->flags & GGML_TENSOR_FLAG_COMPUTE) != 0) static_cast<Tracer*>(self)->add(tensor);
      return false;
    };
    settings.cb_eval_user_data = this;
    settings.abort_callback = [](void* /*data*/) { return true; };
    context_ = make_context(model, settings);
  }

  // `known` are the nodes of an earlier window, if there was one.
  void trace(const std::vector<std::int32_t>& window, const std::vector<Node>& known) {
    constexpr int kAborted = 2;
    known_ = &known;
    nodes.clear();
    tensors.clear();
    inputs.clear();
    numbers_.clear();
    if (decode(context_.get(), window, 0) != kAborted) reject("run this model");
  }

  std::vector<Node> nodes;
  std::vector<ggml_tensor> tensors;
  std::map<std::int32_t, std::string> inputs;

 private:
  Origin origin_of(const ggml_tensor& tensor) const {
    if (!only_views(tensor.op)) return Origin::Computed;
    if (tensor.view_src != nullptr) return Origin::View;
    if (nodes.size() < known_->size()) return (*known_)[nodes.size()].origin;
    if (tensor.buffer != nullptr &&
        ggml_backend_buffer_get_usage(tensor.buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS)
      return Origin::Weight;
    return (tensor.flags & GGML_TENSOR_FLAG_INPUT) == 0 && is_zero(tensor) ? Origin::Blank
                                                                           : Origin::Input;
  }

  std::int32_t add(const ggml_tensor* tensor) {
    if (tensor == nullptr) return -1;
    if (const auto found = numbers_.find(tensor); found != numbers_.end()) return found->second;
    Node node;
    node.sources.fill(-1);
    for (int i = 0; i < GGML_MAX_SRC; ++i) {
      // A copy names itself as its destination in some releases.
      if (tensor->src[i] != tensor) node.sources[i] = add(tensor->src[i]);
    }
    const std::int32_t owner = add(tensor->view_src);
    const auto number = static_cast<std::int32_t>(nodes.size());
    node.origin = origin_of(*tensor);
    std::snprintf(node.name.data(), node.name.size(), "%s", tensor->name);
    std::snprintf(node.operation.data(), node.operation.size(), "%s", ggml_op_name(tensor->op));
    node.type = tensor->type;
    std::copy_n(tensor->ne, node.sizes.size(), node.sizes.begin());
    std::copy_n(tensor->nb, node.strides.size(), node.strides.begin());
    node.bytes = static_cast<std::int64_t>(ggml_nbytes(tensor));
    node.owner = owner < 0 ? number : owner;
    node.offset = static_cast<std::int64_t>(tensor->view_offs);
    std::memcpy(&node.factor, tensor->op_params, sizeof node.factor);
    if (node.origin == Origin::Input && tensor->data != nullptr)
      inputs[number].assign(static_cast<const char*>(tensor->data), node.bytes);
    nodes.push_back(node);
    tensors.push_back(*tensor);
    return numbers_[tensor] = number;
  }

  llama_context_ptr context_;
  const std::vector<Node>* known_ = nullptr;
  std::unordered_map<const ggml_tensor*, std::int32_t> numbers_;
};

// A context has constants of its own, such as rotations, in buffers that also count as weights.
bool is_the_model_s(const Node& weight) {
  return std::string_view(weight.name.data()).find(".weight") != std::string_view::npos;
}

bool is_same_graph(const std::vector<Node>& a, const std::vector<Node>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Node& x, const Node& y) {
    return x.sizes == y.sizes && x.sources == y.sources && x.offset == y.offset;
  });
}

ggml_backend_ptr start_cpu(int threads) {
  ggml_backend_ptr cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
  void* set_threads = ggml_backend_reg_get_proc_address(
      ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu.get())),
      "ggml_backend_set_n_threads");
  reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(cpu.get(), threads);
  return cpu;
}

}  // namespace

Graph::Graph(llama_model* model, const std::vector<std::int32_t>& window, int threads)
    : model_(model), length_(window.size()), threads_(threads), cpu_(start_cpu(threads)) {
  Tracer tracer(model, length_, threads);
  tracer.trace(window, nodes_);
  nodes_ = std::move(tracer.nodes);
  tensors_ = std::move(tracer.tensors);
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = nodes_[i];
    ggml_tensor& tensor = tensors_[i];
    for (int k = 0; k < GGML_MAX_SRC; ++k) {
      if (tensor.src[k] != nullptr)
        tensor.src[k] = node.sources[k] < 0 ? &tensor : &tensors_[node.sources[k]];
    }
    if (tensor.view_src != nullptr) tensor.view_src = &tensors_[node.owner];
    if (nodes_[node.owner].origin == Origin::Weight && is_the_model_s(nodes_[node.owner])) continue;
    tensor.buffer = nullptr;  // it ends with the tracer's context
    if (node.origin != Origin::Weight) continue;
    const auto* bytes = static_cast<const std::byte*>(tensor.data);
    tensor.data = constants_.emplace_back(bytes, bytes + node.bytes).data();
  }
  // A few graphs leave their logits without the usual name.
  const auto is_named = [](const Node& node) { return node.name.data() == kLogitsName; };
  if (!nodes_.empty() && std::none_of(nodes_.begin(), nodes_.end(), is_named) &&
      nodes_.back().sizes[0] == llama_vocab_n_tokens(llama_model_get_vocab(model))) {
    nodes_.back().name.fill(0);
    kLogitsName.copy(nodes_.back().name.data(), kLogitsName.size());
  }
}

void Graph::place(std::byte* arena, std::vector<Spot> spots) {
  arena_ = arena;
  spots_ = std::move(spots);
}

std::byte* Graph::address(std::int32_t node, std::int64_t lane) const {
  const std::int32_t owner = nodes_.at(node).owner;
  if (nodes_[owner].origin == Origin::Weight)
    return static_cast<std::byte*>(tensors_[owner].data) + nodes_[node].offset;
  const Spot& spot = spots_.at(owner);
  return arena_ + spot.offset + (spot.in_lane ? lane : 0) + nodes_[node].offset;
}

void Graph::start(const std::vector<std::int32_t>& ids, const std::vector<std::int64_t>& lanes) {
  Tracer tracer(model_, length_, threads_);
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    const std::int32_t* first = &ids.at(i * length_);
    tracer.trace({first, first + length_}, nodes_);
    if (!is_same_graph(tracer.nodes, nodes_))
      throw Unusable("llama.cpp builds another graph for each window of this model's text");
    for (const auto& [node, bytes] : tracer.inputs) {
      if (spots_[node].offset >= 0)
        std::memcpy(address(node, lanes[i]), bytes.data(), bytes.size());
    }
  }
}

void Graph::compute(const std::vector<std::int32_t>& nodes, std::int64_t lane) {
  if (nodes.empty()) return;
  const ggml_context_ptr memory(
      ggml_init({ggml_graph_overhead_custom(nodes.size(), false), nullptr, /*no_alloc=*/true}));
  ggml_cgraph* graph = ggml_new_graph_custom(memory.get(), nodes.size(), false);
  for (const std::int32_t node : nodes) {
    tensors_[node].data = address(node, lane);
    for (const std::int32_t source : nodes_[node].sources) {
      if (source >= 0) tensors_[source].data = address(source, lane);
    }
    ggml_graph_add_node(graph, &tensors_[node]);
  }
  if (ggml_backend_graph_compute(cpu_.get(), graph) != GGML_STATUS_SUCCESS)
    throw std::runtime_error("llama.cpp could not compute a part of the model");
}

void Graph::run(const std::vector<std::int32_t>& nodes, const std::vector<std::int32_t>& blanks,
                const std::vector<std::int32_t>& held, Follower window) {
  const auto [lane, leader] = window;
  for (const std::int32_t node : blanks) std::memset(address(node, lane), 0, nodes_[node].bytes);
  if (lane == leader) return compute(nodes, lane);
  std::vector<std::int32_t> rest = nodes;
  for (const std::int32_t node : held) {
    std::memcpy(address(node, lane), address(node, leader), nodes_[node].bytes);
    rest.erase(std::find(rest.begin(), rest.end(), node));
  }
  compute(rest, lane);
}

}  // namespace bitwright::llama
