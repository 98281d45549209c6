/* Made-up inputs that a model accepts, for timing it. */
#pragma once

#include "base/arena.h"
#include "models/port.h"

/* One --shape, or with `is_symbol` one --dim, whose size is the only dimension. */
typedef struct {
    char name[256];
    bool is_symbol;
    hg_shape shape;
} hg_size_choice;

/* Reads "NAME=1x128", "NAME=1,128" or "NAME=[1,128]". */
HG_MUST_CHECK hg_status hg_size_choice_parse(const char *text, bool is_symbol, hg_size_choice *out, hg_error *err);

/* Makes a tensor in `arena` for each port. A symbol has one size everywhere. A free dimension that `choices` leave open
 * is guessed from its place and symbol: a batch of 1, 128 tokens, 16000 samples, a 3x224x224 picture, no past. */
HG_MUST_CHECK hg_status hg_samples_make(const hg_port *ports, size_t port_count, const hg_size_choice *choices,
                                        size_t choice_count, hg_arena *arena, hg_tensor **out, hg_error *err);
