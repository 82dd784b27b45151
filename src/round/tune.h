#pragma once
#include <cstdlib>
inline double tune(const char* name, double value) {
  const char* text = std::getenv(name);
  return text == nullptr ? value : std::atof(text);
}
