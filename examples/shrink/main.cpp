// shrink MODEL OUT.gguf SIZE

#include <bitwright/bitwright.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: shrink MODEL OUT.gguf SIZE\n";
    return 2;
  }
  try {
    bitwright::QuantizeOptions options;
    options.model = argv[1];
    options.out = argv[2];
    options.goal.size = {argv[3]};
    options.effort = "fast";

    bitwright::Listener listener;
    listener.note = listener.warning = [](const std::string& line) { std::cerr << line << '\n'; };
    std::cout << bitwright::quantize(options, listener).text;
    return 0;
  } catch (const bitwright::Refusal& refusal) {
    std::cerr << "refused: " << refusal.what() << '\n';
    return 2;
  } catch (const std::exception& failure) {
    std::cerr << "failed: " << failure.what() << '\n';
    return 1;
  }
}
