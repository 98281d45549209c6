/* Downloads from a mock hub that misbehaves in each of the ways that a real one can. */
#include <fnmatch.h>
#include <glob.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "models/checkpoint/reader.h"
#include "models/hub/locate.h"
#include "models/onnx/reader.h"
#include "tests/models/hub/mock_hub.h"
#include "tests/scratch.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/files.h"
#include "tests/support/onnx_writer.h"

#define SOURCE "hf:owner/name"
#define FIRST_COMMIT "1111111111111111111111111111111111111111"

enum { MODEL, WEIGHTS, QUANTISED, WEIGHT_BYTES = 400000 };

typedef struct {
    void *folder;
    mock_hub hub;
    hg_model_location location;
    size_t finished_files, progress_calls;
} fixture;

static void publish(fixture *test, int index, const char *path, const char *saved_as, bool is_lfs) {
    mock_file *file = &test->hub.files[index];
    free(file->data);
    *file = (mock_file){.path = path, .is_lfs = is_lfs};
    file->data = test_file_read(scratch_join(test->folder, saved_as).text, &file->bytes);
}

static void publish_model(fixture *test, const char *operation) {
    test_onnx *model = test_onnx_create();
    test_onnx_add(model, "y = %s(FP32[%d]~1); output y FP32", operation, WEIGHT_BYTES / 4);
    test_onnx_externalize(model, test->folder, "my weights");
    test_onnx_save(model, scratch_join(test->folder, "model").text);
    test_onnx_destroy(model);
    publish(test, MODEL, "onnx/model.onnx", "model", false);
    publish(test, WEIGHTS, "onnx/my weights", "my weights", true);
}

static int set_up(void **state) {
    fixture *test = *state = test_calloc(1, sizeof *test);
    test->hub = (mock_hub){.commit = FIRST_COMMIT, .file_count = 3};
    if (scratch_create(&test->folder) != 0) return -1;
    publish_model(test, "Neg");
    test_onnx_write(scratch_join(test->folder, "small").text, "y = Round(1.0); output y FP32");
    publish(test, QUANTISED, "onnx/model_quantized.onnx", "small", true);
    setenv("HELMGEMM_CACHE", scratch_join(test->folder, "new/cache").text, 1);
    unsetenv("HF_TOKEN");
    unsetenv("HF_HUB_OFFLINE");
    unsetenv("HF_HUB_DOWNLOAD_TIMEOUT");
    mock_hub_start(&test->hub);
    return 0;
}

static int tear_down(void **state) {
    fixture *test = *state;
    mock_hub_stop(&test->hub);
    int result = scratch_remove(&test->folder);
    test_free(test);
    return result;
}

static size_t published_bytes(const fixture *test, const char *pattern) {
    size_t bytes = 0;
    for (size_t i = 0; i < test->hub.file_count; i++)
        if (fnmatch(pattern, test->hub.files[i].path, FNM_EXTMATCH) == 0) bytes += test->hub.files[i].bytes;
    return bytes;
}

static void note_progress(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes) {
    fixture *test = context;
    assert_true(published_bytes(test, file) == total_bytes);
    assert_true(done_bytes <= total_bytes);
    test->progress_calls++;
    test->finished_files += done_bytes == total_bytes;
}

/* The model must load, and its weights be the hub's. */
static void expect_model(fixture *test, const char *source, const char *operation) {
    hg_error err;
    hg_graph graph = {0};
    expect_ok(hg_model_locate(source, note_progress, test, &test->location, &err), &err);
    expect_ok(hg_onnx_read(test->location.path, &graph, &err), &err);
    assert_string_equal(graph.nodes[0].operation, operation);
    const hg_weight_file *file = graph.values[graph.nodes[0].inputs[0]].constant->file;
    char *weights = hg_arena_bytes(&graph.arena, WEIGHT_BYTES, &err);
    if (file) {
        expect_ok(hg_weight_file_read(file, 0, WEIGHT_BYTES, weights, &err), &err);
        assert_memory_equal(weights, test->hub.files[WEIGHTS].data, WEIGHT_BYTES);
    }
    hg_graph_fini(&graph);
}

static void expect_failure(fixture *test, const char *source, hg_status wanted, const char *words) {
    hg_error err;
    expect_error(hg_model_locate(source, note_progress, test, &test->location, &err), wanted, &err, words);
}

static size_t model_bytes(const fixture *test) { return test->hub.files[MODEL].bytes + WEIGHT_BYTES; }

static void downloads_once(void **state) {
    fixture *test = *state;
    for (int round = 0; round < 2; round++) {
        expect_model(test, SOURCE, "Neg");
        assert_string_equal(test->location.name, "name");
        assert_string_equal(test->location.warning.text, "");
        assert_int_equal(test->hub.body_bytes, model_bytes(test));
        assert_int_equal(test->finished_files, 2);
    }
    assert_true(test->progress_calls > 2);
    test->hub.requests = 0;
    expect_model(test, SOURCE "@" FIRST_COMMIT, "Neg");
    assert_int_equal(test->hub.requests, 0);
    expect_model(test, SOURCE "@refs/pr/1:onnx/model_quantized.onnx", "Round");
}

static void follows_a_new_commit_and_keeps_the_old(void **state) {
    fixture *test = *state;
    expect_model(test, SOURCE, "Neg");
    expect_model(test, SOURCE ":onnx/model_quantized.onnx", "Round");
    publish_model(test, "Abs");
    test->hub.commit[0] = '2';
    test->hub.corrupts = true;
    expect_model(test, SOURCE, "Neg");
    assert_non_null(strstr(test->location.warning.text, "using the cached commit 1111"));

    test->hub.corrupts = false;
    test->hub.body_bytes = 0;
    expect_model(test, SOURCE, "Abs");
    assert_int_equal(test->hub.body_bytes, test->hub.files[MODEL].bytes);
    setenv("HF_HUB_OFFLINE", "1", 1);
    expect_model(test, SOURCE, "Abs");
    expect_model(test, SOURCE "@" FIRST_COMMIT, "Neg");
    expect_model(test, SOURCE ":onnx/model_quantized.onnx", "Round");
}

static void resumes_where_it_was_cut(void **state) {
    fixture *test = *state;
    test->hub.cut_after_bytes = WEIGHT_BYTES / 10;
    test->hub.unreachable_offset = WEIGHT_BYTES / 2;
    expect_failure(test, SOURCE, HG_IO, "onnx/my weights: cannot fetch");
    test->hub.unreachable_offset = 0;
    expect_model(test, SOURCE, "Neg");
    assert_int_equal(test->hub.body_bytes, model_bytes(test));
}

static void starts_over_when_ranges_are_ignored(void **state) {
    fixture *test = *state;
    test->hub.ignores_ranges = true;
    test->hub.cut_after_bytes = 1000;
    expect_failure(test, SOURCE, HG_IO, "cannot fetch");
    test->hub.cut_after_bytes = 0;
    expect_model(test, SOURCE, "Neg");
}

static void starts_over_when_the_part_kept_was_damaged(void **state) {
    fixture *test = *state;
    test->hub.unreachable_offset = 1000;
    expect_failure(test, SOURCE, HG_IO, "cannot fetch");
    glob_t found;
    assert_int_equal(glob(scratch_join(test->folder, "new/cache/*/*/*/blobs/*.partial").text, 0, NULL, &found), 0);
    test_file_write(found.gl_pathv[0], "damage", 6);
    globfree(&found);
    test->hub.unreachable_offset = 0;
    expect_model(test, SOURCE, "Neg");
}

static void leaves_a_stalled_connection(void **state) {
    fixture *test = *state;
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1", 1);
    test->hub.stalls = true;
    test->hub.cut_after_bytes = WEIGHT_BYTES / 2;
    expect_model(test, SOURCE, "Neg");
    test->hub.is_silent = true;
    expect_model(test, SOURCE, "Neg");
    assert_non_null(strstr(test->location.warning.text, "the hub sent nothing for 1 s"));
}

static void keeps_no_wrong_bytes(void **state) {
    fixture *test = *state;
    test->hub.corrupts = true;
    expect_failure(test, SOURCE, HG_IO, "onnx/model.onnx: the download does not have the hash");
    expect_failure(test, SOURCE ":onnx/model_quantized.onnx", HG_IO, "does not have the hash");
    test->hub.corrupts = false;
    test->hub.overruns = true;
    expect_failure(test, SOURCE, HG_IO, "sent more than");
    test->hub.overruns = false;
    expect_model(test, SOURCE, "Neg");
}

static void mends_a_damaged_cache(void **state) {
    fixture *test = *state;
    expect_model(test, SOURCE, "Neg");
    test_file_write(test->location.path, test->hub.files[WEIGHTS].data, test->hub.files[MODEL].bytes);
    expect_model(test, SOURCE, "Neg");
    assert_int_equal(truncate(test->location.path, 10), 0);
    setenv("HF_HUB_OFFLINE", "1", 1);
    expect_failure(test, SOURCE, HG_NOT_FOUND, "onnx/model.onnx: the cache has no sound copy");
}

static void starts_from_the_cache_without_the_hub(void **state) {
    fixture *test = *state;
    setenv("HF_HUB_OFFLINE", "True", 1);
    expect_failure(test, SOURCE, HG_NOT_FOUND, "HF_HUB_OFFLINE is set: it is not in the cache");
    assert_int_equal(test->hub.requests, 0);
    setenv("HF_HUB_OFFLINE", "0", 1);
    expect_model(test, SOURCE, "Neg");

    scratch_path moved = scratch_join(test->folder, "moved");
    assert_int_equal(rename(scratch_join(test->folder, "new/cache").text, moved.text), 0);
    setenv("HELMGEMM_CACHE", moved.text, 1);
    test->hub.api_status = 503;
    expect_model(test, SOURCE, "Neg");
    assert_non_null(strstr(test->location.warning.text, "503"));
}

static void sends_the_token_to_the_hub_alone(void **state) {
    fixture *test = *state;
    test->hub.token = "made-up";
    test->hub.pages_on_other_origin = true;
    expect_failure(test, SOURCE, HG_NOT_FOUND, "set HF_TOKEN");
    setenv("HF_TOKEN", "made\r\nup", 1);
    expect_failure(test, SOURCE, HG_INVALID, "HF_TOKEN must be one word");
    setenv("HF_TOKEN", "made-up\r\n", 1);
    expect_model(test, SOURCE, "Neg");
    assert_int_equal(test->hub.tokens_leaked, 0);
}

static void shares_one_download_between_processes(void **state) {
    fixture *test = *state;
    test->hub.cut_after_bytes = WEIGHT_BYTES / 50;
    pid_t children[4];
    for (size_t i = 0; i < HG_COUNT(children); i++)
        assert_int_equal(
            posix_spawn(&children[i], "/proc/self/exe", NULL, NULL, (char *[]){"test", SOURCE, NULL}, environ), 0);
    for (size_t i = 0; i < HG_COUNT(children); i++) {
        int status;
        assert_int_equal(waitpid(children[i], &status, 0), children[i]);
        assert_int_equal(status, 0);
    }
    expect_model(test, SOURCE, "Neg");
    assert_int_equal(test->hub.body_bytes, model_bytes(test));
}

#define SECOND_SHARD "model-00002-of-00002.safetensors"

/* Beside the ONNX files. The second shard comes last. */
static void publish_checkpoint(fixture *test, const char *config) {
    static const char *const names[] = {"pytorch_model.bin",
                                        "consolidated.safetensors",
                                        "config.json",
                                        "tokenizer.json",
                                        "tokenizer_config.json",
                                        "generation_config.json",
                                        "chat_template.jinja",
                                        "1_Pooling/config.json",
                                        "model.safetensors.index.json",
                                        "model-00001-of-00002.safetensors",
                                        SECOND_SHARD};
    for (size_t i = 0; i < HG_COUNT(names); i++) scratch_write(test->folder, names[i], names[i]);
    test_checkpoint_write(test->folder, &(test_checkpoint){.config = config, .shard_count = 2});
    for (size_t i = 0; i < HG_COUNT(names); i++) publish(test, (int)test->hub.file_count++, names[i], names[i], i % 2);
}

static void expect_located(fixture *test, const char *source, const char *path) {
    hg_error err;
    expect_ok(hg_model_locate(source, NULL, NULL, &test->location, &err), &err);
    assert_string_equal(test->location.path, scratch_join(test->location.folder, path).text);
    assert_string_equal(test->location.repository, "owner/name");
    assert_int_equal(access(scratch_join(test->location.folder, "1_Pooling/config.json").text, R_OK), 0);
}

static void prefers_a_checkpoint_and_fetches_only_what_it_needs(void **state) {
    fixture *test = *state;
    publish_checkpoint(test, NULL);
    expect_located(test, SOURCE, "model.safetensors.index.json");
    assert_int_equal(test->hub.body_bytes, published_bytes(test, "@(*.json|*.jinja|model-*)"));
    setenv("HF_HUB_OFFLINE", "1", 1);
    expect_located(test, SOURCE, "model.safetensors.index.json");
    hg_graph graph = {0};
    hg_error err;
    expect_ok(hg_checkpoint_read(test->location.path, &graph, &err), &err);
    hg_graph_fini(&graph);
}

static void fetches_the_companions_of_an_export(void **state) {
    fixture *test = *state;
    publish_checkpoint(test, NULL);
    expect_located(test, SOURCE ":onnx/model.onnx", "onnx/model.onnx");
    assert_int_equal(test->hub.body_bytes, model_bytes(test) + published_bytes(test, "@(*config.json|tok*|*.jinja)"));
    expect_failure(test, SOURCE ":" SECOND_SHARD, HG_INVALID, "one shard of a checkpoint");
    test->hub.files[test->hub.file_count - 1].path = "misnamed";
    expect_failure(test, SOURCE, HG_NOT_FOUND, "needs " SECOND_SHARD ", which the repository lacks");
}

static void fetches_both_files_of_whisper(void **state) {
    static const char *const names[] = {"onnx/encoder_model.onnx", "onnx/decoder_model.onnx",
                                        "onnx/decoder_model_merged.onnx", "config.json"};
    fixture *test = *state;
    test_checkpoint_write(test->folder, &(test_checkpoint){.architecture = "WhisperForConditionalGeneration"});
    test_onnx_write(scratch_join(test->folder, "part.onnx").text, "input x FP32; output x FP32");
    for (size_t i = 0; i < HG_COUNT(names); i++) publish(test, (int)i, names[i], i < 3 ? "part.onnx" : names[i], i < 3);
    test->hub.file_count = hg_max(test->hub.file_count, HG_COUNT(names));
    hg_error err;
    expect_ok(hg_model_locate(SOURCE, NULL, NULL, &test->location, &err), &err);
    assert_string_equal(test->location.path, scratch_join(test->location.folder, "onnx").text);
    for (size_t i = 0; i < HG_COUNT(names); i++)
        assert_int_equal(access(scratch_join(test->location.folder, names[i]).text, R_OK) == 0, i != 2);
}

static void fetches_no_weights_that_would_be_refused(void **state) {
    fixture *test = *state;
    publish_checkpoint(test, "{'rope_scaling': {'type': 'novel'}}");
    expect_failure(test, SOURCE ":model.safetensors.index.json", HG_UNSUPPORTED, "novel");
    test->hub.files[MODEL].path = "a";
    test->hub.files[QUANTISED].path = "b";
    expect_failure(test, SOURCE, HG_UNSUPPORTED, "novel");
    assert_int_equal(test->hub.body_bytes, published_bytes(test, "config.json"));
    test->hub.files[MODEL].path = "onnx/model.onnx";
    expect_located(test, SOURCE, "onnx/model.onnx");
    assert_true(test->hub.body_bytes < model_bytes(test) + published_bytes(test, SECOND_SHARD));
}

static void explains_bad_sources(void **state) {
    fixture *test = *state;
    const char *const malformed[] = {"hf:",     "hf:name",   "hf:a/",   "hf:a/b/c", "hf:../b", "hf:a/..",
                                     "hf:a/b@", "hf:a/b@..", "hf:a/b:", "hf:a/b?c", "hf:@main"};
    for (size_t i = 0; i < HG_COUNT(malformed); i++) expect_failure(test, malformed[i], HG_INVALID, "hf:OWNER/NAME");
    assert_int_equal(test->hub.requests, 0);
    expect_failure(test, "hf:owner/other", HG_NOT_FOUND, "hf:owner/other: the hub answered 404");
    expect_failure(test, SOURCE "@v9", HG_NOT_FOUND, "no such revision");
    expect_failure(test, SOURCE ":x.onnx", HG_NOT_FOUND, "are onnx/model.onnx, onnx/model_quantized.onnx");
}

static void explains_bad_replies(void **state) {
    fixture *test = *state;
    test->hub.files[WEIGHTS].path = "elsewhere";
    expect_failure(test, SOURCE, HG_NOT_FOUND, "needs onnx/my weights, which the repository lacks");
    test->hub.files[MODEL].path = "../model.onnx";
    expect_failure(test, SOURCE, HG_IO, "no safe path");
    test->hub.api_status = 200;
    expect_failure(test, SOURCE, HG_IO, "not JSON");
    test->hub.api_status = 403;
    test->hub.error_code = "GatedRepo";
    expect_failure(test, SOURCE, HG_INVALID, "gated");
}

#define HUB_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

/* With an argument, it is one of the processes that share a cache. */
int main(int argc, char **argv) {
    hg_model_location location;
    hg_error err;
    if (argc > 1) return hg_model_locate(argv[1], NULL, NULL, &location, &err);
    const struct CMUnitTest tests[] = {
        HUB_TEST(downloads_once),
        HUB_TEST(follows_a_new_commit_and_keeps_the_old),
        HUB_TEST(resumes_where_it_was_cut),
        HUB_TEST(starts_over_when_ranges_are_ignored),
        HUB_TEST(starts_over_when_the_part_kept_was_damaged),
        HUB_TEST(leaves_a_stalled_connection),
        HUB_TEST(keeps_no_wrong_bytes),
        HUB_TEST(mends_a_damaged_cache),
        HUB_TEST(starts_from_the_cache_without_the_hub),
        HUB_TEST(sends_the_token_to_the_hub_alone),
        HUB_TEST(shares_one_download_between_processes),
        HUB_TEST(prefers_a_checkpoint_and_fetches_only_what_it_needs),
        HUB_TEST(fetches_the_companions_of_an_export),
        HUB_TEST(fetches_both_files_of_whisper),
        HUB_TEST(fetches_no_weights_that_would_be_refused),
        HUB_TEST(explains_bad_sources),
        HUB_TEST(explains_bad_replies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
