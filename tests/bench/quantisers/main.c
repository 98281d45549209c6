/* bench_quantisers MODEL SAMPLES LEARNT HELD_OUT PRECISION...
 *
 * Calibrates a model on some of its samples, and prints each precision's error on others, with and without that. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "gemm/cpu/device.h"
#include "models/hub/locate.h"
#include "policy/calibrate/calibration.h"
#include "policy/calibrate/calibrator.h"
#include "policy/error/tester.h"
#include "policy/samples/gather.h"

typedef struct {
    hg_arena arena;
    hg_subject subject;
    hg_device_list devices;
    hg_sample_set samples;
    size_t learnt, held_out;
    const hg_reference *references[HG_MAX_SAMPLES]; /* of those held out, which are the last */
    const hg_calibration *calibration;
} bench;

static hg_error err;

static void require(hg_status status) {
    if (status == HG_OK) return;
    fprintf(stderr, "%s\n", err.text);
    exit(1);
}

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

static void report_skip(void *context, const char *name, const char *reason) {
    (void)context;
    fprintf(stderr, "%s: %s\n", name, reason);
}

static void load(bench *b, const char *source, const char *samples) {
    hg_model_location where;
    hg_model *model;
    hg_text_model *text;
    hg_speech_model *speech;
    require(hg_cpu_open(&(hg_cpu_options){.threads = 1, .keeps_int8 = true}, &b->devices.devices[0], &err));
    b->devices.count = 1;
    require(hg_model_locate(source, NULL, NULL, &where, &err));
    require(hg_model_load(where.path, NULL, &model, &err));
    require(hg_text_model_load(where.folder, model, NULL, &text, &err));
    require(hg_speech_model_load(where.folder, model, NULL, &speech, &err));
    b->subject = (hg_subject){model, text, .speech = speech};
    require(hg_preprocessor_load(where.folder, model, &b->arena, &b->subject.pictures, &err));
    b->subject.measure = hg_subject_measure(&b->subject);
    require(hg_samples_read(&b->subject, samples, report_skip, NULL, &b->samples, &err));
    if (b->held_out == 0 || b->held_out > b->samples.count || b->learnt > b->samples.count - b->held_out)
        require(hg_fail(&err, HG_INVALID, "there are %zu samples, and some must be held out", b->samples.count));
}

static void record(bench *b, hg_engine *engine, size_t first, size_t count) {
    hg_tester *tester;
    require(hg_tester_create(&b->subject, engine, &tester, &err));
    for (size_t i = first; i < first + count; i++)
        require(hg_tester_record(tester, b->samples.items[i], &b->arena, &b->references[i], &err));
    hg_tester_destroy(tester);
}

static hg_engine *make_engine(bench *b, hg_precision precision, const hg_calibration *calibration) {
    size_t count;
    hg_model_layers(b->subject.model, &count);
    const hg_plan plan = {.layers = hg_arena_array(&b->arena, count, sizeof *plan.layers, &err),
                          .calibration = calibration};
    require(plan.layers ? HG_OK : HG_NO_MEMORY);
    for (size_t i = 0; i < count; i++) plan.layers[i].precision = precision;
    hg_engine *engine;
    require(hg_engine_create(b->subject.model, &plan, &b->devices, &engine, &err));
    return engine;
}

static void calibrate(bench *b) {
    hg_calibrator *calibrator;
    const void *bytes;
    size_t size, count;
    const hg_layer *layers = hg_model_layers(b->subject.model, &count);
    const double start = cpu_seconds();
    require(hg_calibrator_create(b->subject.model, &b->devices, NULL, &calibrator, &err));
    record(b, hg_calibrator_engine(calibrator), 0, b->learnt);
    require(hg_calibrator_write(calibrator, &b->arena, &bytes, &size, &err));
    require(hg_calibration_read(bytes, size, layers, count, &b->arena, &b->calibration, &err));
    printf("calibration: %.1f s, %.1f MB\n", cpu_seconds() - start, (double)size / 1e6);
    hg_calibrator_destroy(calibrator);
}

static void measure(bench *b, hg_precision precision, const hg_calibration *calibration) {
    const double start = cpu_seconds();
    hg_engine *engine = make_engine(b, precision, calibration);
    const double packed = cpu_seconds();
    hg_tester *tester;
    hg_evidence evidence = {0};
    require(hg_tester_create(&b->subject, engine, &tester, &err));
    for (size_t i = b->samples.count - b->held_out; i < b->samples.count; i++) {
        hg_deviation deviation;
        require(hg_tester_compare(tester, b->samples.items[i], b->references[i], &deviation, &err));
        hg_evidence_add(&evidence, &deviation);
    }
    printf("%-4s %-10s error %.5f, bound %.5f; packed in %.1f s, run in %.1f s\n", hg_precision_name(precision),
           calibration ? "calibrated" : "plain", hg_evidence_mean(&evidence), hg_evidence_bound(&evidence),
           packed - start, cpu_seconds() - packed);
    fflush(stdout);
    hg_tester_destroy(tester);
    hg_engine_destroy(engine);
}

int main(int argc, char **argv) {
    static bench b;
    if (argc < 6)
        require(hg_fail(&err, HG_INVALID, "usage: bench_quantisers MODEL SAMPLES LEARNT HELD_OUT PRECISION..."));
    b.learnt = strtoul(argv[3], NULL, 10), b.held_out = strtoul(argv[4], NULL, 10);
    load(&b, argv[1], argv[2]);
    hg_engine *exact = make_engine(&b, HG_PRECISION_F32, NULL);
    record(&b, exact, b.samples.count - b.held_out, b.held_out);
    calibrate(&b);
    hg_engine_destroy(exact);
    for (int i = 5; i < argc; i++) {
        hg_precision precision;
        if (!hg_precision_parse(argv[i], &precision)) require(hg_fail(&err, HG_INVALID, "%s is no precision", argv[i]));
        measure(&b, precision, NULL);
        measure(&b, precision, b.calibration);
    }
    return 0;
}
