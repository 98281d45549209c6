/* Which kernels a step gets. */
#include "gemm/cuda/steps/executors.h"

namespace {

/* With fewer queries than this, nearly all of a tile would be padding. */
constexpr int FEWEST_TILED_QUERIES = 4;

using launcher = cudaError_t (*)(const hg_cuda_target *, const hg_step *);

launcher attention_launcher(const hg_cuda_card *card, const hg_step *step) {
    if (step->attention.queries < FEWEST_TILED_QUERIES) return hg_launch_query_attention;
    const int64_t depth = hg_max(step->attention.depth, step->attention.value_depth);
    if (hg_tensor_attention_takes(card, step->precision, depth)) return hg_launch_tensor_attention;
    return hg_f32_attention_takes(card, depth) ? hg_launch_f32_attention : hg_launch_query_attention;
}

size_t attention_scratch_bytes(const hg_cuda_card *card, const hg_step *step) {
    bool is_tiled = attention_launcher(card, step) != hg_launch_query_attention;
    return is_tiled ? 0 : hg_query_attention_scratch_bytes(card, step);
}

cudaError_t launch_attention(const hg_cuda_target *target, const hg_step *step) {
    return attention_launcher(target->card, step)(target, step);
}

cudaError_t launch_map(const hg_cuda_target *target, const hg_step *step) {
    return hg_copy_takes(step) ? hg_launch_copy(target, step) : hg_launch_map(target, step);
}

/* Only an attention has any precision but f32. */
bool supports(const hg_cuda_card *, const hg_step *step) {
    if (step->kind == HG_STEP_REDUCE && step->in[0].type == HG_F64) return false;
    const hg_precision precision = step->precision;
    return precision == HG_PRECISION_F32 || precision == HG_PRECISION_F16 || precision == HG_PRECISION_BF16;
}

size_t no_scratch(const hg_cuda_card *, const hg_step *) { return 0; }

template <launcher launch, size_t (*scratch_bytes)(const hg_cuda_card *, const hg_step *) = no_scratch>
constexpr hg_cuda_executor executor = {supports, scratch_bytes, launch};

} // namespace

const hg_cuda_executor *hg_cuda_step_executor(hg_step_kind kind) {
    switch (kind) {
    case HG_STEP_DEPTHWISE: return &executor<hg_launch_depthwise>;
    case HG_STEP_ATTENTION: return &executor<launch_attention, attention_scratch_bytes>;
    case HG_STEP_SELF_ATTENTION: return &executor<hg_launch_self_attention, hg_self_attention_scratch_bytes>;
    case HG_STEP_NORM: return &executor<hg_launch_norm>;
    case HG_STEP_SOFTMAX: return &executor<hg_launch_softmax>;
    case HG_STEP_MAP: return &executor<launch_map>;
    case HG_STEP_REDUCE: return &executor<hg_launch_reduce>;
    case HG_STEP_POOL: return &executor<hg_launch_pool>;
    case HG_STEP_GATHER: return &executor<hg_launch_gather>;
    case HG_STEP_GEMM:
    case HG_STEP_HOST:
    case HG_STEP_RECURRENCE:
    case HG_STEP_EXPERTS:
    case HG_STEP_KIND_COUNT: break;
    }
    return nullptr;
}
