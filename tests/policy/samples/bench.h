/* A model on the CPU as the policy's subject, with its samples. */
#pragma once

#include "policy/cost/table.h"
#include "policy/samples/gather.h"
#include "tests/scratch.h"

/* It must not be moved. */
typedef struct {
    hg_memory_budget memory;
    hg_device_list devices;
    hg_model *model;
    hg_text_model *text;
    hg_speech_model *speech;
    hg_subject subject;
    hg_engine *exact;
    hg_sample_set set;
    char skipped[4096]; /* "NAME: REASON\n" for each file */
    hg_arena arena;
    hg_error err;
} bench;

/* The checkpoint or the model.onnx in `folder`. */
void bench_open(bench *b, const char *folder);
/* From a text as in tests/support/onnx_writer.h. */
void bench_open_onnx(bench *b, const char *folder, const char *text);
/* Checks that all memory went back to the budget. */
void bench_close(bench *b);

/* With all layers in one precision for prompts, and in another for generated tokens. */
hg_engine *bench_engine(bench *b, hg_precision prefill, hg_precision decode);
/* A made-up one, in which w8 costs half of f32 and w4 three tenths. */
hg_cost_table *bench_cost_table(bench *b);
/* Replaces the set with the samples of FOLDER/samples. */
void bench_read(bench *b, const char *folder);
void bench_invent(bench *b);

/* Writes FOLDER/samples/NAME, with the folders on the way. A tensor is a text as in tests/support/tensor_text.h. */
void samples_write_bytes(const char *folder, const char *name, const void *data, size_t bytes);
void samples_write_array(const char *folder, const char *name, uint64_t seed, const char *tensor);
/* A WAV file of noise. */
void samples_write_noise(const char *folder, const char *name, uint64_t seed, double seconds);
