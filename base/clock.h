/* Clocks. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline uint64_t hg_clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static inline uint64_t hg_now_ns(void) { return hg_clock_ns(CLOCK_MONOTONIC); }

/* Since the Unix epoch, by a clock that may jump. */
static inline int64_t hg_wall_us(void) { return (int64_t)(hg_clock_ns(CLOCK_REALTIME) / 1000); }

static inline struct timespec hg_timespec(uint64_t ns) {
    struct timespec time = {(time_t)(ns / 1000000000u), (long)(ns % 1000000000u)};
    return time;
}
