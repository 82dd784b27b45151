#pragma once
#pragma clang system_header

// scripts/tidy.py puts this before every source, with libc++. GCC has compiled them as on Linux, so
// between them the two find what only one system's types would accept.
#if defined(__linux__)
#include <__config>

// glibc's own definitions, with `long` for 64 bits, are behind these guards.
#define _BITS_STDINT_INTN_H
#define _BITS_STDINT_UINTN_H
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;

// LibTorch goes by these for the same.
#undef __linux__
#define __MACH__ 1
#endif
