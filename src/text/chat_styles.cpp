#include "text/chat_styles.h"

namespace bitwright {
namespace {

// Calls as later models of a style write them.
struct CallDialect {
  std::string_view marker;  // the text by which a template shows it
  CallForm form;
};

constexpr CallForm kUnspacedKeyCalls{"<tool_call>{}{}</tool_call>",
                                     "<arg_key>{}</arg_key><arg_value>{}</arg_value>"};
constexpr CallForm kPythonCalls{"<|tool_call_start|>[{}({})]<|tool_call_end|>", "{}={}", "{}='{}'",
                                ", "};

constexpr std::array kDialects{
    CallDialect{"<parameter=",  // Qwen3.5 and Qwen3-Coder
                {"<tool_call>\n<function={}>\n{}</function>\n</tool_call>",
                 "<parameter={}>\n{}\n</parameter>\n"}},
    CallDialect{"</arg_key><arg_value>", kUnspacedKeyCalls},  // GLM from 4.7
    CallDialect{
        "<arg_key>",
        {"<tool_call>{}\n{}</tool_call>", "<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n"}},
    CallDialect{"[ARGS]", {"[TOOL_CALLS]{}[ARGS]{}"}},  // Mistral from 2025
};

constexpr std::string_view kChatMlSystem = "<|im_start|>system\n{}<|im_end|>\n";
constexpr std::string_view kChatMlUser = "<|im_start|>user\n{}<|im_end|>\n";
constexpr std::string_view kChatMlAssistant = "<|im_start|>assistant\n{}<|im_end|>\n";
constexpr std::string_view kLagunaSystem = R"(set system_message = "\K[^"\\]+(?="))";
constexpr ToolList kLagunaTools{"### Tools\n\n<available_tools>\n", "\n", "\n</available_tools>"};

// The first that fits counts, so a variant comes before the style that it varies.
constexpr std::array kStyles{
    ChatStyle{.marker = "｜DSML｜",  // DeepSeek-V3.2
              .start = "<｜begin▁of▁sentence｜>",
              .turns = {"{}", "<｜User｜>{}<｜Assistant｜>", "{}<｜end▁of▁sentence｜>",
                        "\n\n<function_results>\n<result>{}</result>\n</function_results>\n\n"},
              .calls = {"\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"{}\">\n{}"
                        "</｜DSML｜invoke>\n</｜DSML｜function_calls>",
                        "<｜DSML｜parameter name=\"{}\" string=\"false\">{}</｜DSML｜parameter>\n",
                        "<｜DSML｜parameter name=\"{}\" string=\"true\">{}</｜DSML｜parameter>\n"},
              .reasoning = "<think>{}</think>",
              .no_reasoning = "</think>",
              .tools = {"## Tools\n\n<functions>\n", "\n", "\n</functions>\n"}},
    ChatStyle{.marker = "<｜User｜>",  // DeepSeek, ahead of the models that it was distilled into
              .start = "<｜begin▁of▁sentence｜>",
              .turns = {"{}", "<｜User｜>{}", "<｜Assistant｜>{}<｜end▁of▁sentence｜>",
                        "<｜tool▁output▁begin｜>{}<｜tool▁output▁end｜>"},
              .calls = {"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{}<｜tool▁sep｜>{}"
                        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
              .reasoning = "<think>{}</think>",
              .tools = {"## Tools\n", "\n\n", ""}},
    ChatStyle{.marker = "<end_of_utterance>",  // Idefics and SmolVLM, which start as ChatML does
              .start = "<|im_start|>",
              .turns = {"System: {}<end_of_utterance>\n", "User: {}<end_of_utterance>\n",
                        "Assistant: {}<end_of_utterance>\n", "Tool: {}<end_of_utterance>\n"}},
    ChatStyle{.marker = "<|im_start|>",  // Phi-4
              .also = "<|im_sep|>",
              .turns = {"<|im_start|>system<|im_sep|>{}<|im_end|>",
                        "<|im_start|>user<|im_sep|>{}<|im_end|>",
                        "<|im_start|>assistant<|im_sep|>{}<|im_end|>",
                        "<|im_start|>user<|im_sep|>{}<|im_end|>"}},
    ChatStyle{
        .marker = "<|im_start|>",  // LFM2
        .also = "<|tool_list_start|>",
        .after_bos = true,
        .turns = {kChatMlSystem, kChatMlUser, kChatMlAssistant,
                  "<|im_start|>tool\n<|tool_response_start|>{}<|tool_response_end|><|im_end|>\n"},
        .calls = kPythonCalls,
        .reasoning = "<think>{}</think>",
        .tools = {"List of tools: <|tool_list_start|>[", ", ", "]<|tool_list_end|>"}},
    ChatStyle{
        .marker = "<|im_start|>",  // LFM2.5
        .also = "List of tools: [",
        .after_bos = true,
        .turns = {kChatMlSystem, kChatMlUser, kChatMlAssistant, "<|im_start|>tool\n{}<|im_end|>\n"},
        .calls = kPythonCalls,
        .reasoning = "<think>{}</think>",
        .tools = {"List of tools: [", ", ", "]"}},
    ChatStyle{.marker = "<|im_start|>",  // ChatML
              .turns = {kChatMlSystem, kChatMlUser, kChatMlAssistant,
                        "<|im_start|>user\n<tool_response>\n{}\n</tool_response><|im_end|>\n"},
              .default_system = R"(<\|im_start\|>system(\n|\\n)\K[^'"<{\\\n]+(?=<\|im_end\|>))"},
    ChatStyle{.marker = "<|start_header_id|>",  // Llama 3
              .start = "<|begin_of_text|>",
              .turns = {"<|start_header_id|>system<|end_header_id|>\n\n{}<|eot_id|>",
                        "<|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|>",
                        "<|start_header_id|>assistant<|end_header_id|>\n\n{}<|eot_id|>",
                        "<|start_header_id|>ipython<|end_header_id|>\n\n{}<|eot_id|>"},
              .calls = {R"({{"name": "{}", "parameters": {}}})"},
              .tools = {"", "\n\n", ""}},
    ChatStyle{.marker = "<|start_of_role|>",  // Granite
              .turns = {"<|start_of_role|>system<|end_of_role|>{}<|end_of_text|>\n",
                        "<|start_of_role|>user<|end_of_role|>{}<|end_of_text|>\n",
                        "<|start_of_role|>assistant<|end_of_role|>{}<|end_of_text|>\n",
                        "<|start_of_role|>user<|end_of_role|>\n<tool_response>\n{}\n"
                        "</tool_response><|end_of_text|>\n"},
              .default_system = R"(default_system_message = '\K[^'\\]+(?='))"},
    ChatStyle{.marker = "[SYSTEM_PROMPT]",  // Mistral Small 4
              .also = "[MODEL_SETTINGS]",
              .start = "<s>",
              .turns = {"[SYSTEM_PROMPT]{}[/SYSTEM_PROMPT]", "[INST]{}[/INST]", "{}</s>",
                        "[TOOL_RESULTS]{}[/TOOL_RESULTS]"},
              .settings = R"([MODEL_SETTINGS]{"reasoning_effort": "none"}[/MODEL_SETTINGS])",
              .calls = {R"([TOOL_CALLS][{{"name": "{}", "arguments": {}}}])"},
              .reasoning = "[THINK]{}[/THINK]",
              .tools = {"[AVAILABLE_TOOLS][", ", ", "][/AVAILABLE_TOOLS]", true}},
    ChatStyle{.marker = "[SYSTEM_PROMPT]",  // later Mistral models
              .start = "<s>",
              .turns = {"[SYSTEM_PROMPT]{}[/SYSTEM_PROMPT]", "[INST]{}[/INST]", "{}</s>",
                        "[TOOL_RESULTS]{}[/TOOL_RESULTS]"},
              .calls = {R"([TOOL_CALLS][{{"name": "{}", "arguments": {}}}])"},
              .reasoning = "[THINK]{}[/THINK]",
              .tools = {"[AVAILABLE_TOOLS][", ", ", "][/AVAILABLE_TOOLS]", true}},
    ChatStyle{.marker = "[INST]",  // Mistral and Llama 2
              .start = "<s>",
              .turns = {"{}\n\n", "[INST]{}[/INST]", "{}</s>", "[TOOL_RESULTS]{}[/TOOL_RESULTS]"},
              .calls = {R"([TOOL_CALLS][{{"name": "{}", "arguments": {}}}])"},
              .reasoning = "[THINK]{}[/THINK]",
              .tools = {"[AVAILABLE_TOOLS][", ", ", "][/AVAILABLE_TOOLS]", true}},
    ChatStyle{.marker = "<start_of_turn>",  // Gemma
              .start = "<bos>",
              .turns = {"<start_of_turn>user\n{}<end_of_turn>\n",
                        "<start_of_turn>user\n{}<end_of_turn>\n",
                        "<start_of_turn>model\n{}<end_of_turn>\n",
                        "<start_of_turn>user\n{}<end_of_turn>\n"}},
    ChatStyle{.marker = "<|turn>",  // Gemma 4
              .start = "<bos>",
              .turns = {"<|turn>system\n{}<turn|>\n", "<|turn>user\n{}<turn|>\n",
                        "<|turn>model\n{}<turn|>\n", "<|turn>user\n{}<turn|>\n"},
              .reasoning = "<|channel>thought\n{}\n<channel|>",
              .tools = {"<|tool>", "<tool|><|tool>", "<tool|>"}},
    ChatStyle{.marker = "[gMASK]",  // GLM from 4.7
              .also = "</arg_key><arg_value>",
              .start = "[gMASK]<sop>",
              .turns = {"<|system|>{}", "<|user|>{}", "<|assistant|>{}",
                        "<|observation|><tool_response>{}</tool_response>"},
              .reasoning = "<think>{}</think>",
              .no_reasoning = "</think>"},
    ChatStyle{.marker = "[gMASK]",  // GLM
              .start = "[gMASK]<sop>",
              .turns = {"<|system|>\n{}", "<|user|>\n{}", "<|assistant|>\n{}",
                        "<|observation|>\n<tool_response>\n{}\n</tool_response>"},
              .reasoning = "<think>{}</think>\n"},
    ChatStyle{.marker = "<|end|>",  // Phi-4-mini, whose template spells no role
              .also = "'|>' + message['content']",
              .turns = {"<|system|>{}<|end|>", "<|user|>{}<|end|>", "<|assistant|>{}<|end|>",
                        "<|tool|>{}<|end|>"},
              .tools = {"<|tool|>[", ", ", "]<|/tool|>"}},
    ChatStyle{.marker = "<|end|>",  // Phi-3
              .also = "<|assistant|>",
              .turns = {"<|system|>\n{}<|end|>\n", "<|user|>\n{}<|end|>\n",
                        "<|assistant|>\n{}<|end|>\n", "<|user|>\n{}<|end|>\n"}},
    ChatStyle{.marker = "<｜hy_User｜>",  // Hunyuan up to 4B
              .start = "<｜hy_begin▁of▁sentence｜>",
              .turns = {"{}<｜hy_place▁holder▁no▁3｜>", "<｜hy_User｜>{}",
                        "<｜hy_Assistant｜>{}<｜hy_place▁holder▁no▁2｜>",
                        "<｜hy_User｜><tool_response>{}</tool_response>"},
              .reasoning = "<think>\n{}\n</think>\n"},
    ChatStyle{.marker = "<|extra_0|>",  // larger Hunyuan models, which start every exchange anew
              .also = "<|extra_4|>",
              .start = "<|startoftext|>",
              .turns = {"{}<|extra_4|>", "{}<|extra_0|>", "{}<|eos|><|startoftext|>",
                        "<tool_response>{}</tool_response><|extra_0|>"},
              .last_answer = "{}<|eos|>",
              .reasoning = "<think>\n{}\n</think>\n"},
    ChatStyle{
        .marker = "]~b]",  // MiniMax-M2
        .start = "]~!b[",
        .turns = {"]~b]system\n{}[e~[\n", "]~b]user\n{}[e~[\n", "]~b]ai\n{}[e~[\n",
                  "]~b]tool\n<response>{}</response>[e~[\n"},
        .calls = {"\n<minimax:tool_call>\n<invoke name=\"{}\">\n{}</invoke>\n</minimax:tool_call>",
                  "<parameter name=\"{}\">{}</parameter>\n"},
        .default_system = R"(model_identity = "\K[^"\\]+(?="))",
        .tools = {"# Tools\n\n<tools>\n<tool>", "</tool>\n<tool>", "</tool>\n</tools>"}},
    ChatStyle{
        .marker = "〈|EOS|〉",  // Laguna XS
        .also = R"(<user>\n)",
        .start = "〈|EOS|〉",
        .turns = {"<system>\n\n{}\n</system>\n", "<user>\n{}\n</user>\n",
                  "<assistant>\n{}\n</assistant>\n", "<tool_response>\n{}\n</tool_response>\n"},
        .default_system = kLagunaSystem,
        .reasoning = "<think>\n{}\n</think>\n",
        .no_reasoning = "</think>\n",
        .tools = kLagunaTools},
    ChatStyle{.marker = "〈|EOS|〉",  // Laguna S
              .also = "<user>",
              .start = "〈|EOS|〉",
              .turns = {"<system>{}</system>\n", "<user>{}</user>\n", "<assistant>{}</assistant>\n",
                        "<tool_response>{}</tool_response>\n"},
              .calls = kUnspacedKeyCalls,
              .default_system = kLagunaSystem,
              .reasoning = "<think>{}</think>",
              .no_reasoning = "<think></think>",
              .tools = kLagunaTools},
    ChatStyle{
        .marker = "<|eom|>",  // Muse Glimmer
        .also = "<|message|>",
        .after_bos = true,
        .turns = {"<|start|>system<|message|>{}\n\nReasoning strength: high.\n\n"
                  "# Valid recipients: \"self\", \"user\".<|eot|>",
                  "<|start|>user<|message|>{}<|eot|>",
                  "<|start|>assistant to=user<|message|>{}<|eot|>",
                  "<|start|>tool {1}<|message|><tool_output name=\"{1}\">\n{0}\n"
                  "</tool_output><|eot|>"},
        .calls = {"<|start|>assistant to={0}<|message|><atem:function_calls>\n"
                  "<atem:invoke name=\"{0}\">\n{1}</atem:invoke>\n</atem:function_calls><|eot|>",
                  "<atem:parameter name=\"{}\">{}</atem:parameter>\n"},
        .default_system = R"(system<\|message\|>\K[^'"\\]+(?='))",
        .reasoning = "<|start|>assistant to=self<|message|>{}<|eom|>",
        .parts_are_turns = true,
        .tools = {"// Function schemas\n", "\n", ""}},
    ChatStyle{
        .marker = "<|channel|>",  // harmony (gpt-oss), on a fixed day so that runs repeat
        .also = "<|message|>",
        .start = "<|start|>system<|message|>You are ChatGPT, a large language model trained by "
                 "OpenAI.\nKnowledge cutoff: 2024-06\nCurrent date: 2025-08-05\n\n"
                 "Reasoning: medium\n\n# Valid channels: analysis, commentary, final. "
                 "Channel must be included for every message.<|end|>",
        .turns = {"<|start|>developer<|message|># Instructions\n\n{}\n\n<|end|>",
                  "<|start|>user<|message|>{}<|end|>",
                  "<|start|>assistant<|channel|>final<|message|>{}<|end|>",
                  "<|start|>functions.{1} to=assistant<|channel|>commentary<|message|>{0}<|end|>"},
        .last_answer = "<|start|>assistant<|channel|>final<|message|>{}<|return|>",
        .calls =
            {"<|start|>assistant to=functions.{}<|channel|>commentary json<|message|>{}<|call|>"},
        .reasoning = "<|start|>assistant<|channel|>analysis<|message|>{}<|end|>",
        .parts_are_turns = true,
        .tools = {"# Tools\n\n## functions\n\n", "\n\n", ""}},
    ChatStyle{
        .marker = "<SPECIAL_10>",  // Nemotron Nano v2, whose system turn is there even if empty
        .also = "<SPECIAL_11>",
        .start = "<SPECIAL_10>System\n",
        .turns = {"{}", "<SPECIAL_11>User\n{}\n", "<SPECIAL_11>Assistant\n{}\n<SPECIAL_12>\n",
                  "<SPECIAL_11>User\n<TOOL_RESPONSE>[{}]</TOOL_RESPONSE>"},
        .settings = "\n\n",
        .calls = {R"(<TOOLCALL>[{{"name": "{}", "arguments": {}}}]</TOOLCALL>)"},
        .tools = {"<AVAILABLE_TOOLS>[", ", ", "]</AVAILABLE_TOOLS>"}},
};

constexpr ChatStyle kPlain{
    .turns = {"System: {}\n\n", "User: {}\n\n", "Assistant: {}\n\n", "Tool: {}\n\n"}};

bool has(std::string_view source, std::string_view text) {
  return source.find(text) != std::string_view::npos;
}

}  // namespace

// A fine-tune often keeps its base model's markers as unused tokens, so the template decides first.
const ChatStyle& choose_style(const Tokenizer& tokenizer, std::string_view source) {
  for (const ChatStyle& style : kStyles) {
    if (has(source, style.marker) && has(source, style.also)) return style;
  }
  for (const ChatStyle& style : kStyles) {
    if (style.also.empty() && tokenizer.find(style.marker)) return style;
  }
  return kPlain;
}

// A style that spells out arguments has no later dialect.
const CallForm& choose_calls(const ChatStyle& style, std::string_view source) {
  for (const CallDialect& dialect : kDialects) {
    if (style.calls.argument.empty() && has(source, dialect.marker)) return dialect.form;
  }
  return style.calls;
}

}  // namespace bitwright
