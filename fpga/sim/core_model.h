/* The Verilated core with a clock, a host on its control port and a memory on its master port. Time passes only inside
 * these calls. One thread at a time may use a model. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hg_core_model hg_core_model;

typedef struct {
    int latency_cycles; /* from a read's address to its first beat, and from a write's last beat to its response */
    int stall_percent;  /* the chance, below 100, that a channel of either port holds back in a cycle */
    uint64_t seed;      /* of the stalls, and of what the core's registers and memories hold at power-up */
} hg_core_timing;

typedef struct {
    uint64_t cycles, read_bytes, written_bytes;
} hg_core_counts;

/* The core has been reset. NULL if memory runs out. */
hg_core_model *hg_core_model_create(hg_core_timing timing);
void hg_core_model_destroy(hg_core_model *model);

/* Puts `data`, which is borrowed until it is unmapped, at a card address. The bus answers DECERR to a beat that does
 * not lie wholly in one such range. False if memory runs out. */
bool hg_core_model_map(hg_core_model *model, uint64_t address, void *data, uint64_t bytes);
void hg_core_model_unmap(hg_core_model *model, uint64_t address);

/* One AXI4-Lite transaction each, which takes a few cycles. */
uint32_t hg_core_model_read(hg_core_model *model, uint32_t offset);
void hg_core_model_write(hg_core_model *model, uint32_t offset, uint32_t value);

/* Clocks the core until its interrupt line is high, for at most `cycles`. Returns the line. */
bool hg_core_model_run(hg_core_model *model, uint64_t cycles);

/* Since the model was made. */
hg_core_counts hg_core_model_counts(const hg_core_model *model);

/* The first rule of AXI that the core broke, or NULL. */
const char *hg_core_model_violation(const hg_core_model *model);

#ifdef __cplusplus
}
#endif
