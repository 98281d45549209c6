#include "fpga/host/pipeline.h"

#include "fpga/host/check.h"
#include "fpga/host/results.h"
#include "gemm/check/record.h"
#include "gemm/cpu/features.h"
#include "gemm/cpu/gemm/blocks/format.h"

enum { BUFFER_BYTES = HG_RUN_ROWS * HG_BAND_COLUMNS * sizeof(float) };

/* Its runs go band by band, then pass by pass, then by slices of rows, then by group. Neighbours that differ only in
 * their band share their activations. */
typedef struct {
    hg_pipeline *pipeline;
    hg_checks *checks;
    hg_row_source source;
    int64_t first_column, slice_rows, slices;
} layer_job;

typedef struct {
    hg_row_range rows;
    int64_t band, band_index;
    hg_card_run on_card;
} run;

hg_status hg_pipeline_init(hg_pipeline *pipeline, hg_card *card, hg_error *err) {
    pipeline->card = card;
    HG_TRY(hg_cpu_detect(NULL, &pipeline->cpu, err));
    pipeline->cpu.keeps_int8 = true;
    HG_TRY(hg_pool_create(1, &pipeline->cpu.pool, err));
    for (int i = 0; i < 2; i++) {
        HG_TRY(hg_card_allocate(card, HG_CORE_ARG_ACTIVATIONS, BUFFER_BYTES, &pipeline->activations[i], err));
        HG_TRY(hg_card_allocate(card, HG_CORE_ARG_RESULTS, BUFFER_BYTES, &pipeline->results[i], err));
    }
    return HG_OK;
}

void hg_pipeline_fini(hg_pipeline *pipeline) {
    for (int i = 0; i < 2 && pipeline->card; i++) {
        hg_card_release(pipeline->card, &pipeline->activations[i]);
        hg_card_release(pipeline->card, &pipeline->results[i]);
    }
    hg_pool_destroy(pipeline->cpu.pool);
}

size_t hg_pipeline_scratch_bytes(const hg_step *step) {
    size_t bytes = 0;
    for (const hg_fpga_layer *layer = (const hg_fpga_layer *)step->gemm.packed; layer; layer = layer->values)
        bytes = hg_max(bytes, hg_rows_describe(layer, step).scratch_bytes);
    return bytes;
}

static run describe_run(const layer_job *job, int64_t index) {
    hg_pipeline *p = job->pipeline;
    const hg_fpga_layer *layer = job->source.layer;
    const int64_t load = index / layer->bands, slice = load / layer->passes;
    run r = {.band = index % layer->bands};
    r.rows = (hg_row_range){.group = slice / job->slices,
                            .pass = load % layer->passes,
                            .first = slice % job->slices * job->slice_rows,
                            .to = p->activations[load % 2].host,
                            .notes = &p->notes[load % 2]};
    r.rows.count = hg_min(job->slice_rows, job->source.step->gemm.m - r.rows.first);
    r.band_index = hg_fpga_band_index(layer, r.rows.group, r.rows.pass, r.band);
    r.on_card = (hg_card_run){.activations = &p->activations[load % 2],
                              .weights = &layer->weights[r.band_index],
                              .results = &p->results[index % 2],
                              .mode = layer->mode,
                              .rows = r.rows.count,
                              .columns = hg_fpga_band_columns(layer, r.band),
                              .depth = layer->depth,
                              .block = layer->cpu.is_blocked ? layer->segment_values : HG_CORE_BLOCK};
    for (size_t i = 0; i < HG_COUNT(hg_w4_levels); i++)
        r.on_card.levels[i / 8] |= (uint64_t)(uint8_t)(hg_w4_levels[i] - HG_W4_ZERO) << i % 8 * 8;
    r.rows.layout = hg_core_layout_of(p->card->build, layer->mode, r.rows.count, r.on_card.columns, layer->depth);
    return r;
}

static hg_status load(const layer_job *job, int64_t index, hg_error *err) {
    const run r = describe_run(job, index);
    if (r.band > 0) return HG_OK;
    hg_rows_write(&job->source, &r.rows);
    return hg_card_send(r.on_card.activations, r.rows.layout.activation_bytes, err);
}

static float *element(const hg_operand *operand, int64_t row, int64_t column) {
    return operand->data ? (float *)operand->data + row * operand->strides[2] + column : NULL;
}

static hg_status unload(const layer_job *job, int64_t index, hg_error *err) {
    const run r = describe_run(job, index);
    HG_TRY(hg_card_fetch(r.on_card.results, r.rows.layout.result_bytes, err));
    const hg_fpga_layer *layer = job->source.layer;
    const hg_step *step = job->source.step;
    const hg_row_verdict verdict =
        job->checks ? hg_fpga_judge(layer, &r.rows, r.band, r.on_card.results->host) : HG_VERDICT_RIGHT;
    if (verdict != HG_VERDICT_RIGHT) return hg_checks_refuse(job->checks, step->name, verdict == HG_VERDICT_WRONG, err);
    const int64_t column = job->first_column + r.rows.group * layer->cpu.outputs + r.band * HG_BAND_COLUMNS;
    const hg_results results = {
        .kind = layer->mode != HG_CORE_INT8                ? HG_SUMS_REAL
                : layer->base.precision == HG_PRECISION_W8 ? HG_SUMS_BLOCK
                                                           : HG_SUMS_WHOLE,
        .sums = (const float *)r.on_card.results->host,
        .rows = r.rows.count,
        .columns = r.on_card.columns,
        .resumes = r.rows.pass > 0,
        .pauses = r.rows.pass + 1 < layer->passes,
        .quanta = r.rows.notes->quanta,
        .scales = layer->scales + r.band_index * HG_BAND_COLUMNS,
        .bias = layer->bias + (r.rows.group * layer->bands + r.band) * HG_BAND_COLUMNS,
        .offsets = layer->cpu.has_means ? r.rows.notes->offsets : NULL,
        .residual = element(&step->in[HG_GEMM_RESIDUAL], r.rows.first, column),
        .negated_sums = layer->negated_sums + r.band_index * HG_BAND_COLUMNS,
        .least = hg_activation_least(step->gemm.activation),
        .out = element(&step->out, r.rows.first, column),
        .residual_stride = step->in[HG_GEMM_RESIDUAL].strides[2],
        .out_stride = step->out.strides[2],
    };
    (job->pipeline->cpu.features ? hg_results_finish_fused : hg_results_finish_portable)(&results);
    if (!results.pauses && hg_activation_needs_pass(step->gemm.activation))
        layer->cpu.kernel->routines->activate(step->gemm.activation, results.out, results.out_stride, results.rows,
                                              results.columns);
    return HG_OK;
}

static hg_status run_layer(layer_job *job, uint64_t *busy_ns, hg_error *err) {
    hg_card *card = job->pipeline->card;
    const hg_fpga_layer *layer = job->source.layer;
    const int64_t rows = job->source.step->gemm.m;
    const int64_t row_bytes = hg_core_layout_of(card->build, layer->mode, 1, 1, layer->depth).activation_bytes;
    job->slice_rows = hg_divide_up(rows, hg_divide_up(rows, hg_min(HG_RUN_ROWS, BUFFER_BYTES / row_bytes)));
    job->slices = hg_divide_up(rows, job->slice_rows);
    const int64_t count = layer->cpu.groups * job->slices * layer->passes * layer->bands;
    hg_rows_begin(&job->source, job->pipeline->cpu.pool);
    HG_TRY(load(job, 0, err));
    for (int64_t i = 0; i < count; i++) {
        const run r = describe_run(job, i);
        HG_TRY(hg_card_start(card, &r.on_card, err));
        hg_status status = i > 0 ? unload(job, i - 1, err) : HG_OK;
        if (status == HG_OK && i + 1 < count) status = load(job, i + 1, err);
        HG_TRY(hg_card_finish(card, busy_ns, err));
        HG_TRY(status);
    }
    return unload(job, count - 1, err);
}

hg_status hg_pipeline_run(hg_pipeline *pipeline, const hg_step *step, hg_checks *checks, uint64_t *busy_ns,
                          hg_error *err) {
    HG_TRY(hg_card_check(pipeline->card, err));
    HG_TRY(hg_checks_admit(checks, err));
    if (checks) checks->steps++;
    layer_job job = {.pipeline = pipeline, .checks = checks};
    for (const hg_fpga_layer *layer = (const hg_fpga_layer *)step->gemm.packed; layer; layer = layer->values) {
        job.source = hg_rows_describe(layer, step);
        HG_TRY(run_layer(&job, busy_ns, err));
        job.first_column += layer->cpu.outputs;
    }
    return HG_OK;
}
