#include "text/sentencepiece_model.h"

#include <sentencepiece_model.pb.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/error.h"
#include "text/unicode.h"

namespace bitwright {
namespace {

using sentencepiece::ModelProto;
using Piece = ModelProto::SentencePiece;

ModelProto load(const fs::path& path) {
  ModelProto model;
  const auto sound = [](const Piece& piece) {
    return !piece.piece().empty() && valid_utf8_length(piece.piece()) == piece.piece().size() &&
           !std::isnan(piece.score());
  };
  if (!model.ParseFromString(read_text(path)) || model.pieces().empty() ||
      !std::ranges::all_of(model.pieces(), sound)) {
    refuse(
        "{} is not a SentencePiece model; download it again, or write a tokenizer.json with "
        "AutoTokenizer's save_pretrained",
        path.string());
  }
  if (const auto type = model.trainer_spec().model_type();
      type != sentencepiece::TrainerSpec::BPE) {
    refuse("the model in {} is {}, and only BPE is supported", path.string(),
           sentencepiece::TrainerSpec::ModelType_Name(type));
  }
  return model;
}

// Fine-tunes give spare pieces the names of their chat markers.
void rename_pieces(ModelProto& model, const Json& added_by_id) {
  std::unordered_set<std::string> taken;
  for (const Piece& piece : model.pieces()) taken.emplace(piece.piece());
  for (int id = 0; id < model.pieces_size(); ++id) {
    const auto added = added_by_id.find(std::to_string(id));
    if (added == added_by_id.end()) continue;
    const std::string text = added->at("content");
    if (!text.empty() && taken.insert(text).second) model.mutable_pieces(id)->set_piece(text);
  }
}

Json merges_by_score(const ModelProto& model, bool with_user_defined) {
  std::vector<const Piece*> pieces;
  for (const Piece& piece : model.pieces()) {
    if (piece.type() == Piece::NORMAL ||
        (with_user_defined && piece.type() == Piece::USER_DEFINED)) {
      pieces.push_back(&piece);
    }
  }
  std::ranges::stable_sort(pieces, std::greater(), [](const Piece* p) { return p->score(); });
  std::vector<std::string> texts;
  texts.reserve(pieces.size());
  for (const Piece* piece : pieces) texts.emplace_back(piece->piece());
  return merges_of_ranked(texts);
}

// `legacy` puts the leading space after each added token too.
void add_normalization(Json& file, const sentencepiece::NormalizerSpec& rules, bool legacy) {
  Json steps = Json::array();
  const auto replace = [&](const char* pattern, const char* content) {
    steps.push_back({{"type", "Replace"}, {"pattern", {{"Regex", pattern}}}, {"content", content}});
  };
  if (!rules.precompiled_charsmap().empty()) steps.push_back({{"type", "Precompiled"}});
  if (rules.remove_extra_whitespaces()) replace(R"(\A +| +\z| +(?= ))", "");
  if (rules.escape_whitespaces()) steps.push_back(mark_spaces_step());
  if (rules.add_dummy_prefix() && legacy) {
    steps.push_back({{"type", "Prepend"}, {"prepend", "\u2581"}});
  } else if (rules.add_dummy_prefix()) {
    file["pre_tokenizer"] = metaspace_step("first");
  }
  file["normalizer"] = {{"type", "Sequence"}, {"normalizers", steps}};
}

}  // namespace

TokenizerSpec read_sentencepiece_model(const fs::path& path, const Json& config,
                                       bool pieces_as_added) {
  ModelProto model = load(path);
  rename_pieces(model, value_or(config, "added_tokens_decoder", Json::object()));
  const sentencepiece::TrainerSpec& training = model.trainer_spec();

  TokenizerSpec spec;
  Json& bpe = spec.file["model"];
  bpe = {{"byte_fallback", training.byte_fallback()}, {"fuse_unk", true}};
  bpe["merges"] = merges_by_score(model, pieces_as_added);
  for (int id = 0; id < model.pieces_size(); ++id) {
    const Piece& piece = model.pieces(id);
    const std::string& text = piece.piece();
    bpe["vocab"][text] = static_cast<unsigned>(id);
    if (piece.type() == Piece::UNKNOWN) bpe["unk_token"] = spec.config["unk_token"] = text;
    if (id == training.bos_id()) spec.config["bos_token"] = text;
    if (id == training.eos_id()) spec.config["eos_token"] = text;

    Json added = {{"id", id}, {"content", text}, {"normalized", false}};
    if (piece.type() == Piece::CONTROL) {
      added["special"] = true;
    } else if (piece.type() != Piece::USER_DEFINED) {
      continue;
    } else if (!pieces_as_added) {
      if (first_character(text) == text) continue;  // no merge holds it, so it stands alone
      added["piece"] = true;
    }
    spec.file["added_tokens"].push_back(std::move(added));
  }
  add_normalization(spec.file, model.normalizer_spec(), value_or(config, "legacy", true));
  return spec;
}

}  // namespace bitwright
