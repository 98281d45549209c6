#pragma once

/* For a thread that only passes requests on. From 6.12, Linux lets one that asks for short slices interrupt a busy
 * core when it wakes, where it would wait for the next tick. Its share of the time stays, and older kernels ignore
 * the wish. */
void hg_thread_ask_short_slices(void);
