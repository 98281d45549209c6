/* Long dense attention under an integer plan: each batch item's keys and values go into fixed-point pages in the
 * scratch, which its queries then read as cross-attention. */
#include "gemm/cpu/steps/cached/task.h"
#include "gemm/cpu/steps/split.h"

/* With fewer, filling the pages costs about what their products save (Zen 3). */
enum { FEWEST_KEYS = 192 };

/* The scratch is the cache, the two steps' own scratch, the places and the page table. */
typedef struct {
    hg_step store, read;
    int64_t pages, rows;
    size_t inner_offset, places_offset, table_offset, bytes;
} dense_plan;

static hg_operand item_of(const hg_operand *x, int64_t item) {
    return (hg_operand){(float *)x->data + item * x->strides[0], x->type, {x->strides[2], x->strides[1]}};
}

static dense_plan plan_item(const hg_cpu *cpu, const hg_step *step) {
    const hg_attention_step *a = &step->attention;
    const int64_t elements = hg_page_elements(a->key_heads, a->depth);
    dense_plan plan = {.pages = hg_divide_up(a->keys, HG_PAGE_TOKENS), .rows = hg_max(a->queries, a->keys)};
    plan.read = (hg_step){.kind = HG_STEP_SELF_ATTENTION,
                          .in[HG_SELF_CACHE] = {step->scratch, HG_F16, {elements}},
                          .self = {a->queries, a->heads, a->key_heads, a->depth, a->keys, .scale = a->scale}};
    plan.store = plan.read;
    plan.store.self.rows = a->keys;
    plan.store.self.only_stores = true;
    plan.inner_offset = plan.pages * elements * sizeof(uint16_t);
    plan.places_offset = plan.inner_offset + hg_max(hg_cpu_cached_attention.scratch_bytes(cpu, &plan.store),
                                                    hg_cpu_cached_attention.scratch_bytes(cpu, &plan.read));
    plan.table_offset = plan.places_offset + plan.rows * sizeof(hg_token_place);
    plan.bytes = plan.table_offset + plan.pages * sizeof(int32_t);
    return plan;
}

static bool supports(const hg_cpu *cpu, const hg_step *step) {
    const hg_attention_step *a = &step->attention;
    return hg_cpu_supports_f32(cpu, step) && cpu->features & HG_CPU_AVX2 && !step->in[HG_ATTENTION_MASK].data &&
           !a->zeroes_nan_rows && a->value_depth == a->depth && a->keys >= FEWEST_KEYS &&
           hg_max(a->keys, a->queries) <= INT32_MAX;
}

static size_t scratch_bytes(const hg_cpu *cpu, const hg_step *step) { return plan_item(cpu, step).bytes; }

static hg_status run(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    dense_plan plan = plan_item(cpu, step);
    char *scratch = step->scratch;
    hg_token_place *places = (hg_token_place *)(scratch + plan.places_offset);
    int32_t *table = (int32_t *)(scratch + plan.table_offset);
    for (int32_t row = 0; row < plan.rows; row++) places[row] = (hg_token_place){row, (int32_t)step->attention.keys, 0};
    for (int32_t page = 0; page < plan.pages; page++) table[page] = page;
    plan.store.scratch = plan.read.scratch = scratch + plan.inner_offset;
    plan.store.in[HG_SELF_PLACES].data = plan.read.in[HG_SELF_PLACES].data = places;
    plan.store.in[HG_SELF_PAGES].data = plan.read.in[HG_SELF_PAGES].data = table;
    for (int64_t item = 0; item < step->attention.batch; item++) {
        plan.store.in[HG_SELF_K] = item_of(&step->in[HG_ATTENTION_K], item);
        plan.store.in[HG_SELF_V] = item_of(&step->in[HG_ATTENTION_V], item);
        plan.read.in[HG_SELF_Q] = item_of(&step->in[HG_ATTENTION_Q], item);
        plan.read.out = item_of(&step->out, item);
        HG_TRY(hg_cpu_cached_attention.run(cpu, &plan.store, state, err));
        HG_TRY(hg_cpu_cached_attention.run(cpu, &plan.read, state, err));
    }
    return HG_OK;
}

const hg_cpu_executor hg_cpu_integer_attention = {supports, scratch_bytes, hg_cpu_no_state, run};
