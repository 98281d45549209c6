/* Fills a cost table by timing probes. All probes take turns, round after round, so that a busy spell spoils a round of
 * each and not all of some, and precisions are compared under the same conditions. */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "policy/cost/rates.h"
#include "policy/cost/rig.h"
#include "policy/cost/table.h"

enum {
    TRIALS = HG_PROBE_SHAPES * (HG_PROBE_SIZES + 1),
    CACHE_STEPS = 6,
    AGREEING_ROUNDS = 3,
    PATIENCE = 3,
    REMOTE_PROBE_TIMES = 8, /* a round trip would hide all that a usual probe does */
    FEWEST_ELEMENTS = 1 << 12,
    MOST_ELEMENTS = 1 << 22,
    MOST_SWEPT_ELEMENTS = 1 << 25,
};

/* The longest probe's share of the whole time. */
static const double probe_share = 1.0 / 2000;

/* The probes of one kind in one precision. */
typedef struct series {
    hg_work_kind kind;
    hg_precision precision;
    hg_probe equipped[HG_PROBE_SHAPES];
    size_t shape_count, count;
    int shapes[HG_PROBE_SHAPES];
    hg_work works[TRIALS];
    hg_rig_times times[TRIALS];
    struct series *next;
} series;

typedef struct {
    hg_cost_table *table;
    hg_device *device;
    uint32_t kinds;
    double seconds;
    hg_probe_reach reach;
    int64_t swept_elements;
    hg_arena arena;
    hg_rig *rig;
    series *all;
    hg_rig_times cache_times[CACHE_STEPS]; /* of sweeps that halve in size */
    int rounds;
    uint64_t absences; /* of the device, at the start */
    hg_error *err;
} survey;

/* The best wall-clock time of a square layer, which on a simulated device is not the time that it reports. */
static hg_status time_pilot(survey *s, hg_rig *rig, int64_t side, double *best_ns) {
    hg_probe probe = hg_probe_dense(side / 4, side, side);
    HG_TRY(hg_rig_equip(rig, &probe, __builtin_ctz(s->device->precisions), s->err));
    HG_TRY(hg_rig_add(rig, &probe, NULL, s->err));
    *best_ns = INFINITY;
    for (int round = 0; round < 2 * AGREEING_ROUNDS; round++) {
        double threads;
        const uint64_t start_ns = hg_now_ns();
        HG_TRY(hg_rig_run(rig, round, &threads, s->err));
        *best_ns = fmin(*best_ns, (double)(hg_now_ns() - start_ns));
    }
    return HG_OK;
}

/* Sizes the probes to the device, so that a slow one is done as soon as a fast one. */
static hg_status find_reach(survey *s) {
    const double probe_ns = s->seconds * 1e9 * probe_share * (s->device->is_remote ? REMOTE_PROBE_TIMES : 1);
    double operations = 0, ns = 0;
    for (int64_t side = 64; side * side <= MOST_ELEMENTS && ns < probe_ns / 8; side *= 2) {
        hg_rig *rig;
        hg_status status = hg_rig_create(s->device, 0, s->arena.budget, &rig, s->err);
        if (status == HG_OK) status = time_pilot(s, rig, side, &ns);
        hg_rig_destroy(rig);
        if (status == HG_NO_MEMORY && operations > 0) break;
        HG_TRY(status);
        operations = fmax(operations, (double)(side * side * side) / 2 * probe_ns / ns);
    }
    const double elements = fmin(fmax(operations / 256, FEWEST_ELEMENTS), MOST_ELEMENTS);
    s->reach = (hg_probe_reach){fmax(operations, 64 * elements), elements, 4 * elements};
    const double swept = s->device->is_host ? s->seconds / HG_COST_SECONDS * MOST_SWEPT_ELEMENTS : 32 * elements;
    s->swept_elements = hg_round_up((int64_t)fmin(swept + 1, MOST_SWEPT_ELEMENTS), 1024 << CACHE_STEPS);
    return HG_OK;
}

static series *add_series(survey *s, hg_work_kind kind, hg_precision precision) {
    series *added = hg_arena_array(&s->arena, 1, sizeof *added, s->err);
    if (!added) return NULL;
    *added = (series){kind, precision, .next = s->all};
    s->table->rates[kind][precision] = (hg_rates){.is_known = true, .runs_in = precision};
    return s->all = added;
}

/* Attention has one way for w8 and w4, and with a cache, one for all that are narrow. */
static hg_precision stand_in(const hg_device *device, hg_work_kind kind, hg_precision precision) {
    const hg_precision same = kind == HG_WORK_CACHED_ATTENTION ? HG_PRECISION_BF16 : HG_PRECISION_W8;
    const bool is_alike = kind == HG_WORK_CACHED_ATTENTION ? precision != HG_PRECISION_F32
                                                           : kind > HG_WORK_LAST_PACKED && precision > same;
    return is_alike && hg_device_has(device, same) ? same : precision;
}

static hg_status equip_series(survey *s, hg_work_kind kind, hg_precision asked) {
    hg_rates *all = s->table->rates[kind];
    const hg_precision tried = stand_in(s->device, kind, asked);
    series *equipped = NULL;
    for (int shape = HG_PROBE_SHAPES - 1; shape >= 0; shape--) {
        hg_probe probe = hg_probe_make(kind, shape, 0, s->reach);
        const hg_status status = hg_rig_equip(s->rig, &probe, tried, s->err);
        if (status == HG_UNSUPPORTED) continue;
        HG_TRY(status);
        /* With a cache, it is the cache's format that decides. */
        const hg_precision real = kind == HG_WORK_CACHED_ATTENTION ? tried : probe.step.precision;
        if (!equipped) {
            if (real != asked) all[asked] = (hg_rates){.is_known = true, .runs_in = real};
            if (all[real].is_known) return HG_OK;
            if (!(equipped = add_series(s, kind, real))) return HG_NO_MEMORY;
        }
        if (real != equipped->precision) continue;
        equipped->shapes[equipped->shape_count] = shape;
        equipped->equipped[equipped->shape_count++] = probe;
        const hg_gemm_step *gemm = &probe.step.gemm;
        if (kind <= HG_WORK_LAST_PACKED)
            all[real].weight_bytes = (double)gemm->packed->bytes / (double)(gemm->n * gemm->k);
        if (kind == HG_WORK_CACHED_ATTENTION) all[real].weight_bytes = hg_type_bytes(probe.step.in[HG_SELF_CACHE].type);
    }
    return HG_OK;
}

static hg_status add_trial(survey *s, series *to, const hg_probe *probe, bool is_cached) {
    hg_work *work = &to->works[to->count];
    *work = hg_work_of_step(&probe->step, probe->setting);
    if (is_cached) work->amounts[HG_AMOUNT_FETCHED] = 0;
    return hg_rig_add(s->rig, probe, &to->times[to->count++], s->err);
}

/* One size of every shape. The smallest runs twice, to tell fetching its weights from using them. */
static hg_status add_size(survey *s, int size) {
    HG_TRY(hg_rig_add_sweep(s->rig, s->swept_elements, NULL, s->err));
    for (series *each = s->all; each; each = each->next) {
        for (size_t i = 0; i < each->shape_count; i++) {
            hg_probe probe = hg_probe_make(each->kind, each->shapes[i], size, s->reach);
            if (!hg_rig_share(s->rig, &probe, &each->equipped[i])) continue;
            HG_TRY(add_trial(s, each, &probe, false));
            if (size == 0 && each->works[each->count - 1].amounts[HG_AMOUNT_FETCHED] > 0)
                HG_TRY(add_trial(s, each, &probe, true));
        }
    }
    return HG_OK;
}

static hg_status add_transfers(survey *s) {
    series *up = add_series(s, HG_WORK_UPLOAD, HG_PRECISION_F32),
           *down = add_series(s, HG_WORK_DOWNLOAD, HG_PRECISION_F32);
    if (!up || !down) return HG_NO_MEMORY;
    for (int64_t elements = (int64_t)s->reach.elements; elements > 0; elements /= 4) {
        up->works[up->count] = down->works[down->count] =
            hg_work_of_transfer(HG_WORK_UPLOAD, (double)elements * sizeof(float));
        HG_TRY(hg_rig_add_transfers(s->rig, elements, &up->times[up->count++], &down->times[down->count++], s->err));
    }
    return HG_OK;
}

static hg_status build(survey *s) {
    HG_TRY(hg_rig_create(s->device, s->swept_elements, s->arena.budget, &s->rig, s->err));
    for (hg_work_kind kind = 0; kind < HG_WORK_UPLOAD; kind++)
        for (hg_precision p = 0; p < (kind > HG_WORK_LAST_LAYER ? 1 : HG_PRECISION_COUNT); p++)
            if (s->kinds >> kind & 1 && hg_device_has(s->device, p)) HG_TRY(equip_series(s, kind, p));
    for (int size = 0; size < HG_PROBE_SIZES; size++) HG_TRY(add_size(s, size));
    for (int i = 0; i < CACHE_STEPS && s->table->cache_bytes == 0; i++)
        for (int pass = 0; pass <= hg_min(i, 2); pass++)
            HG_TRY(hg_rig_add_sweep(s->rig, s->swept_elements >> i, &s->cache_times[i], s->err));
    return s->kinds >> HG_WORK_UPLOAD & 1 && !s->device->is_host ? add_transfers(s) : HG_OK;
}

/* The mean of the timings that met no other work. */
static double calm_ns(const hg_rig_times *times, int rounds, int *calm_count) {
    double best = INFINITY, sum = 0;
    for (int i = 0; i < rounds; i++) best = fmin(best, times->ns[i]);
    *calm_count = 0;
    for (int i = 0; i < rounds; i++) {
        if (times->ns[i] > best * HG_CALM_RATIO) continue;
        sum += times->ns[i];
        ++*calm_count;
    }
    return fmax(sum / *calm_count, 1);
}

/* Notes the share of timings that were disturbed, and tells whether most probes have enough that were not. */
static bool is_settled(survey *s) {
    double trials = 0, settled = 0, calm = 0;
    for (const series *each = s->all; each; each = each->next) {
        for (size_t i = 0; i < each->count; i++) {
            int count;
            calm_ns(&each->times[i], s->rounds, &count);
            trials++, calm += count, settled += count >= AGREEING_ROUNDS;
        }
    }
    if (trials > 0) s->table->disturbed = 1 - calm / (trials * s->rounds);
    return settled >= 0.8 * trials;
}

static hg_status run_rounds(survey *s, uint64_t start_ns) {
    double threads = 1;
    for (bool is_done = false; !is_done;) {
        HG_TRY(hg_rig_run(s->rig, s->rounds++, &threads, s->err));
        const double spent = (double)(hg_now_ns() - start_ns) / 1e9 / s->seconds;
        is_done = (is_settled(s) && spent >= 1) || (spent >= PATIENCE && s->rounds >= AGREEING_ROUNDS) ||
                  s->rounds == HG_RIG_ROUNDS || s->table->source == HG_COST_SIMULATED;
    }
    s->table->threads = fmax(s->table->threads, round(threads));
    s->table->watts = s->table->threads * s->device->meter->busy_watts;
    return HG_OK;
}

/* The size at which a sweep's speed is halfway between that of the caches and that of memory. */
static double find_cache_bytes(const survey *s) {
    double ns[CACHE_STEPS], least = INFINITY;
    for (int i = 0, count; i < CACHE_STEPS; i++) {
        ns[i] = calm_ns(&s->cache_times[i], s->rounds, &count) * (1 << i);
        least = fmin(least, ns[i]);
    }
    const double halfway = (ns[0] + least) / 2;
    for (int i = 1; i < CACHE_STEPS; i++)
        if (ns[i] < halfway)
            return (double)s->swept_elements * sizeof(float) / pow(2, i - (halfway - ns[i]) / (ns[i - 1] - ns[i]));
    return 0;
}

static void fit(const survey *s) {
    for (const series *each = s->all; each; each = each->next) {
        hg_timing timings[TRIALS];
        int count;
        for (size_t i = 0; i < each->count; i++)
            timings[i] = (hg_timing){each->works[i], calm_ns(&each->times[i], s->rounds, &count)};
        hg_rates_fit(timings, each->count, s->table->rates[each->kind][each->precision].ns);
    }
    if (s->table->cache_bytes == 0) s->table->cache_bytes = find_cache_bytes(s);
    s->table->kinds |= s->kinds;
}

/* Or it was the CPU that was timed. */
static hg_status check_presence(const survey *s) {
    return hg_device_absences(s->device) == s->absences ? HG_OK : hg_fail(s->err, HG_DEVICE, "it is away");
}

static hg_status try_survey(survey s, uint64_t start_ns) {
    hg_status status = build(&s);
    if (status == HG_OK) status = run_rounds(&s, start_ns);
    if (status == HG_OK) status = check_presence(&s);
    if (status == HG_OK) fit(&s);
    for (hg_work_kind kind = 0; kind < HG_WORK_KIND_COUNT && status != HG_OK; kind++)
        if (s.kinds >> kind & 1) memset(s.table->rates[kind], 0, sizeof s.table->rates[kind]);
    hg_rig_destroy(s.rig);
    hg_arena_fini(&s.arena);
    return status;
}

hg_status hg_cost_table_measure(hg_cost_table *table, hg_device *device, uint32_t kinds, double seconds,
                                hg_memory_budget *budget, hg_error *err) {
    const uint32_t transfers = 1u << HG_WORK_UPLOAD | 1u << HG_WORK_DOWNLOAD;
    kinds = (kinds & transfers ? kinds | transfers : kinds) & ((1u << HG_WORK_KIND_COUNT) - 1) & ~table->kinds;
    if (!kinds) return HG_OK;
    const uint64_t start_ns = hg_now_ns();
    survey s = {table,     device, kinds, seconds, .arena.budget = budget, .absences = hg_device_absences(device),
                .err = err};
    hg_status status = find_reach(&s);
    if (status == HG_OK) status = check_presence(&s);
    if (status == HG_OK) status = try_survey(s, start_ns);
    /* Smaller probes tell less of large layers, but they are better than none. */
    while (status == HG_NO_MEMORY && s.reach.elements >= 2 * FEWEST_ELEMENTS) {
        s.reach = (hg_probe_reach){s.reach.operations / 2, s.reach.elements / 2, s.reach.weights / 2};
        s.swept_elements = hg_round_up(s.swept_elements / 2, 1024 << CACHE_STEPS);
        status = try_survey(s, start_ns);
    }
    return status == HG_OK ? HG_OK : hg_context(err, status, "measuring %s", device->name);
}
