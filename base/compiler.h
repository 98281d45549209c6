/* Compiler attributes and small arithmetic that every folder uses. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define HG_MUST_CHECK __attribute__((warn_unused_result))
#define HG_EXPORT __attribute__((visibility("default")))
#define HG_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define HG_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* With a check on every access, unrolled kernels would take many minutes to compile. */
#ifdef HG_SANITIZE
#define HG_INLINE inline
#define HG_UNROLL
#else
#define HG_INLINE inline __attribute__((always_inline))
#define HG_UNROLL _Pragma("GCC unroll 32")
#endif

static inline int64_t hg_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t hg_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t hg_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t hg_round_up(int64_t a, int64_t multiple) { return hg_divide_up(a, multiple) * multiple; }
