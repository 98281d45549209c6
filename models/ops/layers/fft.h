/* Discrete Fourier transforms of any length, in n log n time and in f64. */
#pragma once

#include "base/compiler.h"
#include "base/pulse.h"

typedef struct {
    double real, imaginary;
} hg_complex;

/* How many numbers a transform works on, and how many its table has. */
int64_t hg_fft_room(int64_t length);
int64_t hg_fft_table_size(int64_t length);
void hg_fft_fill_table(int64_t length, hg_complex *table, hg_pulse *pulse);

/* The forward transform of the first `length` of `data`, in place. The rest of its room may hold anything. */
void hg_fft(int64_t length, const hg_complex *table, hg_complex *data, hg_pulse *pulse);
