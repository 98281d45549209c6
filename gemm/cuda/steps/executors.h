/* How each step kind is launched. */
#pragma once

#include "gemm/cuda/executor.h"

cudaError_t hg_launch_depthwise(const hg_cuda_target *target, const hg_step *step);
cudaError_t hg_launch_pool(const hg_cuda_target *target, const hg_step *step);
cudaError_t hg_launch_norm(const hg_cuda_target *target, const hg_step *step);
cudaError_t hg_launch_softmax(const hg_cuda_target *target, const hg_step *step);
cudaError_t hg_launch_reduce(const hg_cuda_target *target, const hg_step *step);
cudaError_t hg_launch_gather(const hg_cuda_target *target, const hg_step *step);

/* Any map. */
cudaError_t hg_launch_map(const hg_cuda_target *target, const hg_step *step);
/* A map that computes nothing: a copy, or a cast that transposes. */
bool hg_copy_takes(const hg_step *step);
cudaError_t hg_launch_copy(const hg_cuda_target *target, const hg_step *step);

/* Attention in tiles of queries, with 16-bit products on tensor cores or with f32 products. */
bool hg_tensor_attention_takes(const hg_cuda_card *card, hg_precision precision, int64_t depth);
cudaError_t hg_launch_tensor_attention(const hg_cuda_target *target, const hg_step *step);
bool hg_f32_attention_takes(const hg_cuda_card *card, int64_t depth);
cudaError_t hg_launch_f32_attention(const hg_cuda_target *target, const hg_step *step);
/* Any attention, or a self-attention whose rows are turned and stored, one query at a time. */
size_t hg_query_attention_scratch_bytes(const hg_cuda_card *card, const hg_step *step);
cudaError_t hg_launch_query_attention(const hg_cuda_target *target, const hg_step *step);

size_t hg_self_attention_scratch_bytes(const hg_cuda_card *card, const hg_step *step);
cudaError_t hg_launch_self_attention(const hg_cuda_target *target, const hg_step *step);
