#pragma once

#include <sys/types.h>

#include <cstdio>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace bitwright::llama {

/// Another program, which is killed if it outlives this object. Ctrl-C does not reach it.
class Child {
 public:
  /// `descriptors` maps its own to ours. Throws InputError if it cannot be started.
  Child(const std::vector<std::string>& words, const std::map<int, int>& descriptors = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Empty if it ends well. Otherwise how it ended, with its last words.
  std::string wait();

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> output_;
  pid_t id_ = 0;
};

}  // namespace bitwright::llama
