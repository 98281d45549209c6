/* bench_verify cost MODEL PRECISIONS SAMPLES THREADS SECONDS
 * bench_verify alarms MODEL PRECISIONS SAMPLES...
 * bench_verify faults MODEL PRECISIONS SAMPLES FLIPS
 *
 * The first times a model with and without checks, and fails if they cost too much or change an answer. The second
 * runs every sample with checks, and fails on any alarm. The third flips one bit of the packed weights at a time, and
 * fails if one that was caught, or lay in integers, changes the answer. PRECISIONS has commas. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "gemm/check/record.h"
#include "gemm/cpu/device.h"
#include "models/hub/locate.h"
#include "policy/error/tester.h"
#include "policy/samples/gather.h"

enum { PLAIN, CHECKED, SIDES };
enum { TIMED_SAMPLES = 8, MOST_PAIRS = 1 << 16, FEWEST_PAIRS = 16, HEAD_BYTES = 1024, TURN_NS = 10 * 1000 * 1000 };

static const double target_cost = 0.05;

typedef struct {
    hg_arena arena;
    hg_subject subject;
    hg_checks checks;
    hg_device_list devices[SIDES];
    hg_engine *engines[SIDES];
    hg_tester *testers[SIDES];
    hg_sample_set samples;
    hg_error err;
} bench;

static void require(const bench *b, hg_status status) {
    if (status == HG_OK) return;
    fprintf(stderr, "bench_verify: %s\n", b->err.text);
    exit(2);
}

static void ignore_skip(void *context, const char *name, const char *reason) {
    (void)context, (void)name, (void)reason;
}

static void load(bench *b, const char *source, int threads) {
    for (int side = 0; side < SIDES; side++) {
        b->devices[side].count = 1;
        require(b, hg_cpu_open(&(hg_cpu_options){.threads = threads}, b->devices[side].devices, &b->err));
    }
    hg_cpu_set_checks(b->devices[CHECKED].devices[0], &b->checks);
    hg_model_location where;
    require(b, hg_model_locate(source, NULL, NULL, &where, &b->err));
    hg_subject *subject = &b->subject;
    require(b, hg_model_load(where.path, NULL, (hg_model **)&subject->model, &b->err));
    require(b, hg_text_model_load(where.folder, subject->model, NULL, (hg_text_model **)&subject->text, &b->err));
    require(b, hg_speech_model_load(where.folder, subject->model, NULL, (hg_speech_model **)&subject->speech, &b->err));
    require(b, hg_preprocessor_load(where.folder, subject->model, &b->arena, &subject->pictures, &b->err));
    subject->measure = hg_subject_measure(subject);
}

static void read_samples(bench *b, const char *path) {
    hg_sample_set_fini(&b->samples);
    require(b, hg_samples_read(&b->subject, path, ignore_skip, NULL, &b->samples, &b->err));
    if (!b->samples.count) require(b, hg_fail(&b->err, HG_INVALID, "%s has no samples", path));
}

static void open_side(bench *b, int side, hg_precision precision) {
    size_t count;
    hg_model_layers(b->subject.model, &count);
    const hg_plan plan = {.layers = hg_arena_array(&b->arena, count, sizeof *plan.layers, &b->err)};
    require(b, plan.layers ? HG_OK : HG_NO_MEMORY);
    for (size_t i = 0; i < count; i++) plan.layers[i].precision = precision;
    require(b, hg_engine_create(b->subject.model, &plan, &b->devices[side], &b->engines[side], &b->err));
    require(b, hg_tester_create(&b->subject, b->engines[side], &b->testers[side], &b->err));
}

static void close_side(bench *b, int side) {
    hg_tester_destroy(b->testers[side]);
    hg_engine_destroy(b->engines[side]);
}

static double run_ns(bench *b, int side, size_t sample) {
    hg_arena arena = {0};
    const hg_reference *answer;
    const uint64_t start_ns = hg_now_ns();
    require(b, hg_tester_record(b->testers[side], b->samples.items[sample], &arena, &answer, &b->err));
    const uint64_t time_ns = hg_now_ns() - start_ns;
    hg_arena_fini(&arena);
    return (double)time_ns;
}

/* Both sides must lie exactly as far from the plain side's answer. */
static bool answers_alike(bench *b, size_t sample) {
    const hg_reference *answer;
    hg_deviation deviations[SIDES];
    require(b, hg_tester_record(b->testers[PLAIN], b->samples.items[sample], &b->arena, &answer, &b->err));
    for (int side = 0; side < SIDES; side++)
        require(b, hg_tester_compare(b->testers[side], b->samples.items[sample], answer, &deviations[side], &b->err));
    const double *plain = deviations[PLAIN].errors, *checked = deviations[CHECKED].errors;
    return plain[HG_PART_FIRST] == checked[HG_PART_FIRST] && plain[HG_PART_GENERATED] == checked[HG_PART_GENERATED];
}

/* Short runs are repeated, since the first finds the other side's weights in the cache and its threads spinning. Both
 * sides get as many tries, or the faster would at times have the best of one more. */
static double best_ns(bench *b, int side, size_t sample, int tries) {
    double best = INFINITY;
    for (int i = 0; i < tries; i++) best = fmin(best, run_ns(b, side, sample));
    return best;
}

static int rising(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median of paired ratios, with the 95% interval that their order gives it. */
static bool measure_cost(bench *b, hg_precision precision, double seconds) {
    static double ratios[MOST_PAIRS], times[MOST_PAIRS];
    const size_t samples = hg_min(TIMED_SAMPLES, b->samples.count);
    bool is_alike = true;
    for (int side = 0; side < SIDES; side++) open_side(b, side, precision);
    for (size_t i = 0; i < samples; i++) is_alike &= answers_alike(b, i);
    int tries[TIMED_SAMPLES];
    for (size_t i = 0; i < samples; i++) tries[i] = (int)ceil(TURN_NS / best_ns(b, PLAIN, i, 2));
    size_t pairs = 0;
    const uint64_t end_ns = hg_now_ns() + (uint64_t)(seconds * 1e9);
    for (; pairs < MOST_PAIRS && (pairs < FEWEST_PAIRS || hg_now_ns() < end_ns); pairs++) {
        const size_t sample = pairs / SIDES % samples;
        double ns[SIDES];
        for (size_t turn = pairs; turn < pairs + SIDES; turn++)
            ns[turn % SIDES] = best_ns(b, (int)(turn % SIDES), sample, tries[sample]);
        ratios[pairs] = ns[CHECKED] / ns[PLAIN] - 1, times[pairs] = ns[PLAIN];
    }
    qsort(ratios, pairs, sizeof *ratios, rising), qsort(times, pairs, sizeof *times, rising);
    const size_t middle = pairs / 2, reach = (size_t)sqrt((double)pairs);
    printf("%-5s %8.2f ms, checks cost %+5.1f%% (%+.1f to %+.1f, %zu pairs), memory %+.1f%%, %s answers\n",
           hg_precision_name(precision), times[middle] / 1e6, 100 * ratios[middle], 100 * ratios[middle - reach],
           100 * ratios[middle + reach], pairs,
           100.0 * hg_engine_resident_bytes(b->engines[CHECKED], 0) / hg_engine_resident_bytes(b->engines[PLAIN], 0) -
               100,
           is_alike ? "the same" : "OTHER");
    for (int side = 0; side < SIDES; side++) close_side(b, side);
    return is_alike && ratios[middle] < target_cost;
}

static bool count_alarms(bench *b, hg_precision precision, char **paths) {
    size_t samples = 0;
    b->checks = (hg_checks){0};
    open_side(b, CHECKED, precision);
    for (; *paths; paths++) {
        read_samples(b, *paths);
        for (size_t i = 0; i < b->samples.count; i++, samples++) run_ns(b, CHECKED, i);
    }
    close_side(b, CHECKED);
    printf("%-5s %5zu samples, %7llu checked steps, %llu doubts, %llu faults\n", hg_precision_name(precision), samples,
           (unsigned long long)b->checks.steps, (unsigned long long)b->checks.doubts,
           (unsigned long long)b->checks.faults);
    return b->checks.steps && !b->checks.doubts && !b->checks.faults;
}

static double error_of(bench *b, const hg_reference *answer) {
    hg_deviation deviation;
    require(b, hg_tester_compare(b->testers[CHECKED], b->samples.items[0], answer, &deviation, &b->err));
    return deviation.errors[HG_PART_FIRST];
}

/* A layer's weights follow its head, and fill more than the first two fifths of its bytes. */
static const hg_packed *draw_byte(const bench *b, unsigned short seed[3], char **byte) {
    size_t count;
    hg_model_layers(b->subject.model, &count);
    const hg_packed *packed = NULL;
    while (!packed || packed->bytes < 8 * HEAD_BYTES)
        packed = hg_engine_packed(b->engines[CHECKED], HG_PHASE_PREFILL, nrand48(seed) % count);
    *byte = (char *)packed + HEAD_BYTES + nrand48(seed) % (packed->bytes * 2 / 5 - HEAD_BYTES);
    return packed;
}

static bool inject_faults(bench *b, hg_precision precision, long flips) {
    unsigned short seed[3] = {1, 2, 3};
    const hg_reference *answer;
    open_side(b, CHECKED, precision);
    require(b, hg_tester_record(b->testers[CHECKED], b->samples.items[0], &b->arena, &answer, &b->err));
    const double sound_error = error_of(b, answer);
    double worst_unseen = 0;
    long caught = 0, escaped = 0;
    for (long flip = 0; flip < flips; flip++) {
        char *byte;
        const hg_precision packed_in = draw_byte(b, seed, &byte)->precision;
        const bool is_whole = packed_in == HG_PRECISION_INT8 || packed_in >= HG_PRECISION_W8;
        const char sound = *byte;
        b->checks = (hg_checks){0};
        *byte = (char)(sound ^ 1 << nrand48(seed) % 8);
        const double error = fabs(error_of(b, answer) - sound_error);
        caught += b->checks.faults > 0;
        escaped += (b->checks.faults || is_whole) && error != 0;
        worst_unseen = fmax(worst_unseen, error);
        *byte = sound;
    }
    close_side(b, CHECKED);
    printf("%-5s %ld flips: %ld caught and mended, %ld escaped; the rest moved the answer's error by at most %.1e\n",
           hg_precision_name(precision), flips, caught, escaped, worst_unseen);
    return caught && !escaped;
}

int main(int argc, char **argv) {
    static bench b;
    const bool is_cost = argc == 7 && strcmp(argv[1], "cost") == 0;
    const bool is_faults = argc == 6 && strcmp(argv[1], "faults") == 0;
    if (!is_cost && !is_faults && (argc < 5 || strcmp(argv[1], "alarms") != 0))
        require(&b, hg_fail(&b.err, HG_INVALID,
                            "usage: cost|alarms|faults MODEL PRECISIONS SAMPLES [THREADS SECONDS|SAMPLES...|FLIPS]"));
    setvbuf(stdout, NULL, _IOLBF, 0);
    load(&b, argv[2], is_cost ? (int)strtol(argv[5], NULL, 10) : 0);
    printf("%s on %s; %s\n", argv[2], b.devices[PLAIN].devices[0]->description, basename(argv[4]));
    if (is_cost || is_faults) read_samples(&b, argv[4]);
    bool is_met = true;
    for (char *rest = argv[3], *name; (name = strsep(&rest, ","));) {
        hg_precision precision;
        if (!hg_precision_parse(name, &precision)) require(&b, hg_fail(&b.err, HG_INVALID, "%s is no precision", name));
        if (is_cost)
            is_met &= measure_cost(&b, precision, strtod(argv[6], NULL));
        else if (is_faults)
            is_met &= inject_faults(&b, precision, strtol(argv[5], NULL, 10));
        else
            is_met &= count_alarms(&b, precision, argv + 4);
    }
    return !is_met;
}
