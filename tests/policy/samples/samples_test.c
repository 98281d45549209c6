/* Budgets, the choice of a measure, and samples from each source. */
#include <unistd.h>

#include "base/wire/npy.h"
#include "tests/models/speech/recording.h"
#include "tests/policy/samples/bench.h"
#include "tests/support/files.h"

#define ONNX_CASES "/usr/share/libonnx-testdata/data/node"

static void expect_skipped(const bench *b, const char *words) {
    if (!strstr(b->skipped, words)) fail_msg("\"%s\" is not in:\n%s", words, b->skipped);
}

static void budgets_are_names_or_numbers(void **state) {
    (void)state;
    static const struct {
        const char *text, *shown;
        double limits[HG_MEASURE_COUNT];
    } cases[] = {{"exact", "exact", {0}},
                 {"0.0", "exact", {0}},
                 {"high", "high", {0.002, 0.0002, 0.01}},
                 {"Balanced", "balanced", {0.01, 0.002, 0.05}},
                 {"economy", "economy", {0.05, 0.01, 0.15}},
                 {"5e-3", "0.005", {0.005, 0.005, 0.005}}};
    hg_budget budget;
    hg_error err;
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        expect_ok(hg_budget_parse(cases[i].text, &budget, &err), &err);
        assert_string_equal(hg_budget_format(budget).text, cases[i].shown);
        for (hg_measure measure = 0; measure < HG_MEASURE_COUNT; measure++)
            assert_true(hg_budget_limit(budget, measure) == cases[i].limits[measure]);
    }
    static const char *const refused[] = {"", "-1", "nan", "inf", "1e999", "0x1p-3", "1%", "0,01", " 1", "low"};
    for (size_t i = 0; i < HG_COUNT(refused); i++)
        expect_error(hg_budget_parse(refused[i], &budget, &err), HG_INVALID, &err, "a budget is exact, high");
}

static void a_tensor_model_is_told_by_its_outputs(void **state) {
    static const struct {
        const char *outputs;
        hg_measure measure;
    } cases[] = {
        {"y = Relu(x); output y FP32[N,4]", HG_MEASURE_L2},
        {"Logits = Relu(x); output Logits FP32[N,4]", HG_MEASURE_KL},
        {"logits = Reshape(x, [-1,4,1,1]); output logits FP32[N,4,1,1]", HG_MEASURE_L2},
        {"y = Softmax(x); label = ArgMax<axis=1>(x); output label INT64[N,1]; output y FP32[N,4]", HG_MEASURE_KL},
        {"image_embeds = Relu(x); output image_embeds FP32[N,4]", HG_MEASURE_COSINE},
        {"logits = Relu(x); boxes = Neg(x); output logits FP32[N,4]; output boxes FP32[N,4]", HG_MEASURE_L2},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        char text[256];
        snprintf(text, sizeof text, "input x FP32[N,4]; %s", cases[i].outputs);
        bench b;
        bench_open_onnx(&b, *state, text);
        assert_int_equal(b.subject.measure, cases[i].measure);
        bench_close(&b);
    }
}

static hg_status read_array(const char *name, size_t lost_bytes, size_t limit, hg_arena *arena, hg_tensor *out,
                            hg_error *err) {
    size_t bytes;
    char *data = test_file_read(scratch_join(ARRAYS, name).text, &bytes);
    const hg_status status = hg_npy_read((hg_byte_source){data, -1, 0, bytes - lost_bytes}, limit, arena, out, err);
    free(data);
    return status;
}

static void arrays_are_read_as_numpy_wrote_them(void **state) {
    (void)state;
    static const char *const names[] = {"f32.npy", "f16.npy", "big_f64.npy", "big_i16.npy",
                                        "i64.npy", "u8.npy",  "fortran.npy", "version3.npy"};
    hg_arena arena = {0};
    hg_tensor array;
    hg_error err;
    for (size_t i = 0; i < HG_COUNT(names); i++) {
        expect_ok(read_array(names[i], 0, 999, &arena, &array, &err), &err);
        assert_string_equal(hg_shape_format(&array.shape).text, "[2,3,4]");
        for (int at = 0; at < 24; at++) assert_true(hg_tensor_value(&array, at) == at);
    }
    expect_ok(read_array("f32.npy", 0, 95, &arena, &array, &err), &err);
    assert_string_equal(hg_shape_format(&array.shape).text, "[1,3,4]");
    expect_error(read_array("fortran.npy", 0, 95, &arena, &array, &err), HG_UNSUPPORTED, &err, "limit of 95");
    expect_error(read_array("f32.npy", 1, 999, &arena, &array, &err), HG_INVALID, &err, "cut short");
    expect_error(read_array("complex.npy", 0, 999, &arena, &array, &err), HG_UNSUPPORTED, &err, "not plain numbers");
    expect_error(read_array("records.npy", 0, 999, &arena, &array, &err), HG_UNSUPPORTED, &err, "not plain numbers");
    hg_arena_fini(&arena);
}

static void a_folder_of_arrays_gives_what_it_can(void **state) {
    bench b;
    bench_open_onnx(&b, *state, "input x FP32[N,4]; y = Relu(x); output y FP32[N,4]");
    samples_write_array(*state, "one.npy", 1, "FP32[1,4]~1");
    samples_write_array(*state, "copies/one.npy", 1, "FP32[1,4]~1");
    samples_write_array(*state, "cats/bare.NPY", 2, "FP64[4]~1");
    samples_write_array(*state, "many.npy", 3, "FP32[5,4]~1");
    samples_write_array(*state, "stacked.npy", 4, "INT64[3,1,4]~(0,99)");
    samples_write_array(*state, ".hidden/one.npy", 5, "FP32[1,4]~1");
    samples_write_array(*state, "wide.npy", 6, "FP32[1,5]~1");
    samples_write_array(*state, "nan.npy", 7, "FP32[1,4]{1,2,nan,4}");
    samples_write_array(*state, "pixels.npy", 8, "UINT8[1,4]{1}");
    samples_write_bytes(*state, "empty.npy", "", 0);
    samples_write_bytes(*state, "notes.txt", "hello", 5);
    assert_int_equal(mkfifo(scratch_join(*state, "samples/pipe.npy").text, 0600), 0);
    assert_int_equal(symlink(".", scratch_join(*state, "samples/loop").text), 0);
    bench_read(&b, *state);
    assert_int_equal(b.set.count, 1 + 1 + 5 + 3);
    for (size_t i = 0; i < b.set.count; i++)
        assert_string_equal(hg_shape_format(&b.set.items[i]->inputs->shape).text, "[1,4]");
    expect_skipped(&b, "one.npy: it has nothing new");
    expect_skipped(&b, "wide.npy: input x has shape [1,5]");
    expect_skipped(&b, "nan.npy: input x has NaN");
    expect_skipped(&b, "pixels.npy: input x is UINT8; expected FP32");
    expect_skipped(&b, "empty.npy: it is empty");
    expect_skipped(&b, "pipe.npy: it is empty, or not a regular file");
    expect_skipped(&b, "notes.txt: this model's samples are .npy or .pb files");

    samples_write_array(*state, "table.npy", 9, "FP32[1000,4]~1");
    bench_read(&b, *state);
    assert_int_equal(b.set.count, HG_MAX_SAMPLES);
    expect_error(hg_samples_read(&b.subject, "/no/such", NULL, NULL, &b.set, &b.err), HG_IO, &b.err, "cannot list");
    bench_close(&b);
}

static void several_inputs_come_from_a_folder_each(void **state) {
    bench b;
    bench_open_onnx(&b, *state, "input a FP32[3,4,5]; input b FP32[3,4,5]; y = Add(a, b); output y FP32[3,4,5]");
    samples_write_array(*state, "named/a.npy", 1, "FP32[2,3,4,5]~1");
    samples_write_array(*state, "named/b.npy", 2, "FP32[2,3,4,5]~1");
    samples_write_array(*state, "half/a.npy", 3, "FP32[3,4,5]~1");
    assert_int_equal(symlink(ONNX_CASES "/test_add/test_data_set_0", scratch_join(*state, "samples/onnx").text), 0);
    bench_read(&b, *state);
    assert_int_equal(b.set.count, 3);
    assert_string_equal(b.skipped, "half: the model has several inputs, and this folder has no b.npy or input_1.pb\n");
    bench_close(&b);
}

static hg_fingerprint fingerprint_of_text(bench *b, const char *folder, const char *name, const char *data,
                                          size_t bytes) {
    samples_write_bytes(folder, name, data, bytes ? bytes : strlen(data));
    bench_read(b, folder);
    unlink(scratch_join(scratch_join(folder, "samples").text, name).text);
    return hg_sample_set_fingerprint(&b->set);
}

static void text_is_the_same_however_it_was_saved(void **state) {
    test_checkpoint_write(*state, &(test_checkpoint){.architecture = "BertModel"});
    bench b;
    bench_open(&b, *state);
    const hg_fingerprint clean = fingerprint_of_text(&b, *state, "a.txt", "ab\nc\xc3\xa9\n", 0);
    assert_int_equal(b.set.count, 2);
    const hg_fingerprint others[] = {
        fingerprint_of_text(&b, *state, "a.txt",
                            "\xef\xbb\xbf"
                            "ab\r\n\r\n c\xc3\xa9 \r\nab",
                            0),
        fingerprint_of_text(&b, *state, "a", "c\xc3\xa9\rab\r", 0),
        fingerprint_of_text(&b, *state, "a.txt",
                            "\xff\xfe"
                            "a\0b\0\r\0\n\0c\0\xe9\0",
                            14),
        fingerprint_of_text(&b, *state, "a.jsonl", "{\"text\": \"ab\"}\n{oops\n\"c\\u00e9\"\n", 0),
    };
    for (size_t i = 0; i < HG_COUNT(others); i++) assert_memory_equal(&others[i], &clean, sizeof clean);
    fingerprint_of_text(&b, *state, "latin.txt", "caf\xe9 noir", 0);
    expect_skipped(&b, "UTF-8");
    fingerprint_of_text(&b, *state, "list.json", "[\n \"ab\",\n \"cd\"\n]\n", 0);
    expect_skipped(&b, "list.json: save its texts as .jsonl");
    fingerprint_of_text(&b, *state, "table.CSV", "id,text\n1,ab\n", 0);
    expect_skipped(&b, "table.CSV: save its texts as .jsonl");
    bench_invent(&b);
    assert_int_equal(b.set.count, HG_MAX_SAMPLES);
    bench_close(&b);
}

static void a_reranker_gets_pairs(void **state) {
    test_checkpoint_write(*state, &(test_checkpoint){.architecture = "BertForSequenceClassification",
                                                     .config = "{'id2label': {'0': 'LABEL_0'}}"});
    bench b;
    bench_open(&b, *state);
    const hg_fingerprint tabs = fingerprint_of_text(&b, *state, "a.tsv", "why\tso\n", 0);
    const hg_fingerprint json =
        fingerprint_of_text(&b, *state, "a.jsonl", "{\"query\": \"why\", \"document\": \"so\"}", 0);
    assert_memory_equal(&tabs, &json, sizeof tabs);
    bench_invent(&b);
    assert_int_equal(b.set.count, HG_MAX_SAMPLES);
    for (size_t i = 0; i < b.set.count; i++)
        assert_int_equal(b.set.items[i]->type_ids[b.set.items[i]->token_count - 1], 1);
    bench_close(&b);
}

/* The prose counts upwards, so two passages that overlapped would share a number. */
static void a_decoder_gets_passages_that_do_not_overlap(void **state) {
    test_checkpoint_write(*state, &(test_checkpoint){0});
    bench b;
    bench_open(&b, *state);
    hg_text prose = {.arena = &b.arena, .err = &b.err};
    for (int i = 1000; i < 3000; i++) hg_text_print(&prose, "%d ", i);
    fingerprint_of_text(&b, *state, "a.txt", prose.data, prose.bytes);
    assert_int_equal(b.set.count, 15);
    bool is_seen[3000] = {0};
    for (size_t i = 0; i < b.set.count; i++) {
        const hg_sample *sample = b.set.items[i];
        assert_true(sample->token_count == 128 && sample->prompt_count == 64);
        for (const int32_t *id = sample->tokens; id + 4 < sample->tokens + 128; id += 5) {
            const int number = id[0] * 1000 + id[1] * 100 + id[2] * 10 + id[3] - '0' * 1111;
            assert_true(number >= 1000 && number < 3000 && !is_seen[number]);
            is_seen[number] = true;
        }
    }
    fingerprint_of_text(&b, *state, "a.jsonl", "{\"messages\": [{\"role\": \"user\", \"content\": \"hi\"}]}", 0);
    assert_int_equal(b.set.items[0]->tokens[0], TEST_TURN_START);
    bench_close(&b);
}

static void a_live_prompt_is_cut_and_checked(void **state) {
    test_checkpoint_write(*state, &(test_checkpoint){.config = "{'max_position_embeddings': 2048}"});
    bench b;
    bench_open(&b, *state);
    int32_t ids[1200];
    for (int i = 0; i < 1200; i++) ids[i] = i % 251;
    hg_sample *sample;
    expect_ok(hg_sample_from_generation(&b.subject, ids, 1000, ids + 1000, 200, &sample, &b.err), &b.err);
    assert_int_equal(sample->token_count, HG_SAMPLE_PROMPT_TOKENS + HG_SAMPLE_NEW_TOKENS);
    assert_int_equal(sample->tokens[0], ids[0]);
    assert_memory_equal(sample->tokens + 1, ids + 1001 - HG_SAMPLE_PROMPT_TOKENS, (sample->token_count - 1) * 4);
    hg_sample_destroy(sample);
    ids[1] = TEST_VOCABULARY;
    expect_error(hg_sample_from_generation(&b.subject, ids, 2, NULL, 0, &sample, &b.err), HG_INVALID, &b.err, "token");
    expect_error(hg_sample_from_tensors(&b.subject, NULL, &sample, &b.err), HG_UNSUPPORTED, &b.err, "are text");
    bench_close(&b);
}

static void a_recording_gives_a_sample_for_each_window(void **state) {
    recording_write_model(*state);
    bench b;
    bench_open(&b, *state);
    samples_write_noise(*state, "long.wav", 1, 3.5);
    samples_write_noise(*state, "just over.wav", 2, 1.1);
    samples_write_noise(*state, "click.wav", 3, 0.1);
    samples_write_bytes(*state, "transcripts.tsv", "long.wav\tHELLO\n", 15);
    bench_read(&b, *state);
    assert_int_equal(b.set.count, 4 + 1);
    expect_skipped(&b, "click.wav: the recording is under a fifth of a second");
    expect_skipped(&b, "transcripts.tsv: ");
    bench_close(&b);
}

static void pictures_are_prepared_as_for_a_request(void **state) {
    scratch_write(*state, "preprocessor_config.json",
                  "{\"image_processor_type\": \"ViTImageProcessor\", \"size\": 8, \"do_normalize\": false}");
    bench b;
    bench_open_onnx(&b, *state, "input x FP32[N,3,8,8]; y = Relu(x); output y FP32[N,3,8,8]");
    samples_write_bytes(*state, "broken.png", "\x89PNG", 4);
    char command[PATH_MAX + 128];
    snprintf(command, sizeof command,
             "ffmpeg -v error -f lavfi -i color=0xff3300:32x24,format=rgb24 -frames:v 1 '%s/samples/red.png'",
             (char *)*state);
    assert_int_equal(system(command), 0);
    bench_read(&b, *state);
    assert_int_equal(b.set.count, 1);
    for (int at = 0; at < 3 * 64; at++)
        assert_float_equal(hg_tensor_value(b.set.items[0]->inputs, at), ((float[]){1, 0.2f, 0})[at / 64], 0.01);
    expect_skipped(&b, "broken.png: ");
    bench_close(&b);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(budgets_are_names_or_numbers),
        scratch_test(a_tensor_model_is_told_by_its_outputs),
        cmocka_unit_test(arrays_are_read_as_numpy_wrote_them),
        scratch_test(a_folder_of_arrays_gives_what_it_can),
        scratch_test(several_inputs_come_from_a_folder_each),
        scratch_test(text_is_the_same_however_it_was_saved),
        scratch_test(a_reranker_gets_pairs),
        scratch_test(a_decoder_gets_passages_that_do_not_overlap),
        scratch_test(a_live_prompt_is_cut_and_checked),
        scratch_test(a_recording_gives_a_sample_for_each_window),
        scratch_test(pictures_are_prepared_as_for_a_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
