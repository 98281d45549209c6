#include "server/gemm/way.h"

#include <math.h>
#include <stdio.h>

#include "gemm/check/record.h"
#include "gemm/cpu/device.h"
#include "server/gemm/probe.h"

/* w4 is no faster than w8 once b has several rows of a to meet, so it is not offered. */
static const double usual_errors[HG_PRECISION_COUNT] = {
    [HG_PRECISION_F32] = 5e-7,  [HG_PRECISION_TF32] = 5e-4,  [HG_PRECISION_F16] = 3e-4, [HG_PRECISION_BF16] = 2.4e-3,
    [HG_PRECISION_FP8] = 0.038, [HG_PRECISION_INT8] = 0.012, [HG_PRECISION_W8] = 0.008, [HG_PRECISION_W4] = INFINITY,
};

/* What one pass over an element costs the CPU, counted in its f32 operations, and the passes that each job is worth.
 * From profiles of 2048-cubed calls on an Ice Lake. */
enum { PASS_OPERATIONS = 40, NARROWING_PASSES = 1, PACKING_PASSES = 2, PROBE_PASSES = 2, CPU_F64_SLOWDOWN = 2 };
/* These are assumed. The slowdown is that of cards for graphics, and each call makes a queue and its buffers. */
enum { CARD_F64_SLOWDOWN = 32, LINK_BYTES_PER_NS = 10, CARD_CALL_NS = 2000000 };

static const hg_gemm_way cpu_f32 = {0, HG_F32, HG_PRECISION_F32};

double hg_gemm_way_usual_error(hg_gemm_way way, hg_type type) {
    return way.type == type && way.precision == HG_PRECISION_F32 ? 0 : usual_errors[way.precision];
}

void hg_gemm_way_name(hg_gemm_way way, const hg_device_list *devices, char name[HG_ROW_PLAN_BYTES]) {
    snprintf(name, HG_ROW_PLAN_BYTES, "%s-%s", devices->devices[way.device]->name,
             way.type == HG_F64 ? "f64" : hg_precision_name(way.precision));
}

static bool is_allowed(const hg_gemm_chooser *chooser, const hg_gemm_question *q, hg_gemm_way way) {
    const hg_device *device = chooser->devices->devices[way.device];
    const double error = hg_gemm_way_usual_error(way, q->type);
    if (!hg_device_has(device, way.precision) || chooser->peaks[way.device][way.precision] < 0) return false;
    if (error > 0 && (error > q->most_usual_error || !hg_gemm_probe_suits(q->m, q->n, q->k))) return false;
    if (way.type == HG_F64) return q->type == HG_F64 && !device->only_layers;
    if (way.device == 0) return way.precision != HG_PRECISION_INT8 || !hg_cpu_prefers_w8(device);
    /* A card gets 8 bits only from packing, which the host does too slowly for a single use. */
    return way.precision < HG_PRECISION_FP8 || q->is_b_resident || device->only_layers;
}

typedef struct {
    hg_gemm_way ways[HG_MAX_DEVICES * (1 + HG_PRECISION_COUNT)];
    size_t count;
} way_list;

static void add_ways(const hg_gemm_chooser *chooser, const hg_gemm_question *q, size_t device, way_list *list) {
    if (device && (q->barred_devices >> device & 1 || hg_device_is_out(chooser->devices->devices[device]))) return;
    for (int i = -1; i < HG_PRECISION_COUNT; i++) {
        const hg_gemm_way way = {device, i < 0 ? HG_F64 : HG_F32, i < 0 ? HG_PRECISION_F32 : i};
        if (is_allowed(chooser, q, way)) list->ways[list->count++] = way;
    }
}

static void list_ways(const hg_gemm_chooser *chooser, const hg_gemm_question *q, way_list *list) {
    const char *named = chooser->named_device;
    for (size_t i = 0; i < chooser->devices->count; i++) {
        const hg_device *device = chooser->devices->devices[i];
        if (named ? strcmp(device->name, named) == 0 : !device->only_layers) add_ways(chooser, q, i, list);
    }
    if (!list->count) add_ways(chooser, q, 0, list);
}

/* The CPU's work around the product, beyond what every way has. */
static double host_operations(const hg_gemm_question *q, hg_gemm_way way) {
    const double a = (double)q->m * (double)q->k, b = (double)q->k * (double)q->n, out = (double)q->m * (double)q->n;
    double passes = way.device ? a + out + (q->is_b_resident ? 0 : b) : 0;
    if (hg_gemm_way_usual_error(way, q->type) > 0) passes += PROBE_PASSES * (a + b + out);
    if (!way.device && way.precision != HG_PRECISION_F32)
        passes += NARROWING_PASSES * a + (q->is_b_resident ? 0 : PACKING_PASSES * b);
    return PASS_OPERATIONS * passes * (q->type == HG_F64 ? CPU_F64_SLOWDOWN : 1);
}

static double cost_of(const hg_gemm_chooser *chooser, const hg_gemm_question *q, hg_gemm_way way) {
    const double m = (double)q->m, n = (double)q->n, k = (double)q->k;
    const double slowdown = way.type == HG_F32 ? 1 : way.device ? CARD_F64_SLOWDOWN : CPU_F64_SLOWDOWN;
    const double host_ns = 1e9 * host_operations(q, way) / chooser->peaks[0][HG_PRECISION_F32];
    double own_ns = 2e9 * m * n * k * slowdown / chooser->peaks[way.device][way.precision];
    if (way.device) {
        const double moved = m * k + m * n + (q->is_b_resident ? 0 : k * n);
        own_ns += CARD_CALL_NS + moved * (double)hg_type_bytes(way.type) / LINK_BYTES_PER_NS;
    }
    if (chooser->seeks_latency) return host_ns + own_ns;
    hg_device *const *devices = chooser->devices->devices;
    const double host_watts = devices[0]->meter->busy_watts * hg_cpu_threads(devices[0]);
    return host_ns * host_watts + own_ns * (way.device ? devices[way.device]->meter->busy_watts : host_watts);
}

bool hg_gemm_choose(const hg_gemm_chooser *chooser, const hg_gemm_question *question, hg_gemm_way *out) {
    way_list list = {.ways = {{0, question->type, HG_PRECISION_F32}}};
    list_ways(chooser, question, &list);
    *out = list.ways[0];
    if (list.count <= 1) return true;
    for (size_t i = 0; i <= list.count; i++) {
        *out = i < list.count ? list.ways[i] : cpu_f32;
        if (chooser->peaks[out->device][out->precision] == 0) return false;
    }
    *out = list.ways[0];
    for (size_t i = 1; i < list.count; i++)
        if (cost_of(chooser, question, list.ways[i]) < cost_of(chooser, question, *out)) *out = list.ways[i];
    return true;
}

void hg_gemm_measure(hg_gemm_chooser *chooser, hg_gemm_way way) {
    hg_device *device = chooser->devices->devices[way.device];
    double peak = 0;
    const hg_status status = device->ops->measure_peak(device, way.precision, &peak, &(hg_error){""});
    chooser->peaks[way.device][way.precision] = status == HG_OK && peak > 0 ? peak : -1;
}
