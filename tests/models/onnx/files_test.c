/* Files that are damaged, foreign, large, spread over several, or changed while in use. */
#include <unistd.h>

#include "tests/models/onnx/reading.h"
#include "tests/support/files.h"

#define LFS_POINTER "version https://git-lfs.github.com/spec/v1\noid sha256:759c3cd2\nsize 90387606\n"

static const char small_model[] = "input x FP32[N,2]; y = Gemm<alpha=0.5>(x, FP32[2,2]~1); output y FP32[N,2]";
static const char weighty_model[] = "a = [1,2]; w = FP32[2000]{3,4}; output w FP32";

static void refuses_every_truncation(void **state) {
    save(state, model_of(small_model));
    struct stat facts;
    assert_int_equal(stat(model_path(state).text, &facts), 0);
    for (off_t bytes = facts.st_size - 1; bytes >= 0; bytes--) {
        assert_int_equal(truncate(model_path(state).text, bytes), 0);
        expect_refusal(state, HG_INVALID, bytes ? "truncated" : "empty");
    }
}

static void names_other_formats(void **state) {
    static const struct {
        char head[128];
        const char *words;
    } cases[] = {
        {LFS_POINTER, "Git LFS pointer"},
        {"\x40\0\0\0\0\0\0\0{\"__metadata__\":", "safetensors"},
        {"GGUF\3", "GGUF"},
        {"PK\3\4", "zip"},
        {"\n<!DOCTYPE html>", "HTML"},
        {"{\"error\": \"Entry not found\"}", "JSON"},
        {"Once upon a time", "not ONNX"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        test_file_write(model_path(state).text, cases[i].head, sizeof cases[i].head);
        expect_refusal(state, HG_INVALID, cases[i].words);
    }
}

static void refuses_what_is_no_file(void **state) {
    expect_refusal(state, HG_NOT_FOUND, "model.onnx");
    assert_int_equal(mkfifo(model_path(state).text, 0600), 0);
    expect_refusal(state, HG_INVALID, "not a regular file");
}

/* Writes a field's header before its payload, which runs from `start` to `end`, and gives the new start. */
static uint8_t *wrap(uint8_t *start, const uint8_t *end, int field) {
    size_t length = end - start;
    start -= 5;
    start[0] = field << 3 | 2;
    for (int at = 1; at < 5; at++, length >>= 7) start[at] = (length & 0x7f) | (at < 4) << 7;
    return start;
}

static void refuses_deep_nesting(void **state) {
    enum { DEPTH = 100000, BYTES = 15 * DEPTH + 5, MODEL_GRAPH = 7, GRAPH_NODE = 1, NODE_ATTRIBUTE = 5, SUBGRAPH = 6 };
    uint8_t *buffer = test_malloc(BYTES), *end = buffer + BYTES, *start = end;
    for (int i = 0; i < DEPTH; i++)
        start = wrap(wrap(wrap(start, end, SUBGRAPH), end, NODE_ATTRIBUTE), end, GRAPH_NODE);
    test_file_write(model_path(state).text, wrap(start, end, MODEL_GRAPH), BYTES);
    test_free(buffer);
    expect_refusal(state, HG_UNSUPPORTED, "nested more than 32 deep");
}

static void skips_fields_from_later_versions(void **state) {
    save(state, model_of(small_model));
    FILE *file = fopen(model_path(state).text, "a");
    assert_non_null(file);
    fputs("\xd2\x01\x03new", file); /* field 26, of three bytes */
    fclose(file);
    hg_graph graph = read_saved(state);
    assert_string_equal(graph.nodes[0].operation, "Gemm");
    hg_graph_fini(&graph);
}

static void stays_within_any_budget(void **state) {
    test_onnx *model = model_of("w = FP32[1000000]{1}; input v0 FP32; output v100 FP32");
    for (int i = 0; i < 100; i++) test_onnx_add(model, "v%d = Op<a=[1,2], s='s'>(v%d, w, [1.0])", i + 1, i);
    save(state, model);
    hg_memory_budget budget = {0};
    for (hg_status status = HG_NO_MEMORY; status != HG_OK; budget.limit_bytes += 1024) {
        hg_graph graph = {.arena.budget = &budget};
        hg_error err;
        status = hg_onnx_read(model_path(state).text, &graph, &err);
        hg_graph_fini(&graph);
        if (status != HG_OK) expect_error(status, HG_NO_MEMORY, &err, "memory");
        assert_int_equal(hg_memory_used_bytes(&budget), 0);
    }
    /* Far below the weights' 4 MB. */
    assert_in_range(budget.limit_bytes, 16 << 10, 512 << 10);
}

static void notices_a_changed_file(void **state) {
    for (int is_truncated = 0; is_truncated < 2; is_truncated++) {
        save(state, model_of(weighty_model));
        hg_graph graph = read_saved(state);
        expect_constant(&graph, "w", "FP32[2000]{3,4}");
        save(state, model_of(is_truncated ? small_model : "a = [1,2]; w = FP32[2000]{5,6}; output w FP32"));
        const hg_constant *w = constant_named(&graph, "w");
        float value;
        hg_error err;
        expect_error(hg_weight_file_read(w->file, w->file_offset, 4, &value, &err), HG_IO, &err, "has changed");
        hg_graph_fini(&graph);
    }
}

static void outlives_a_replaced_file(void **state) {
    save(state, model_of(weighty_model));
    hg_graph graph = read_saved(state);
    assert_int_equal(unlink(model_path(state).text), 0);
    save(state, model_of(small_model));
    expect_constant(&graph, "w", "FP32[2000]{3,4}");
    hg_graph_fini(&graph);
}

/* The data goes to weights.bin, whatever the model says of `w`. */
static void save_external(void **state, int entry, char *value) {
    test_onnx *model = model_of(weighty_model);
    test_onnx_externalize(model, *state, "weights.bin");
    test_onnx_proto(model)->graph->initializer[1]->external_data[entry]->value = value;
    save(state, model);
}

enum { LOCATION, OFFSET, LENGTH };

static void reads_external_data(void **state) {
    assert_int_equal(symlink("weights.bin", scratch_join(*state, "link..bin").text), 0);
    char *const spellings[] = {"weights.bin", "./weights.bin", "link..bin"};
    for (size_t i = 0; i < HG_COUNT(spellings); i++) {
        save_external(state, LOCATION, spellings[i]);
        hg_graph graph = read_saved(state);
        expect_constant(&graph, "a", "[1,2]");
        expect_constant(&graph, "w", "FP32[2000]{3,4}");
        const char **names;
        size_t count;
        hg_error err;
        expect_ok(hg_onnx_external_files(model_path(state).text, &graph.arena, &names, &count, &err), &err);
        assert_int_equal(count, i ? 2 : 1);
        assert_string_equal(names[0], spellings[i]);
        hg_graph_fini(&graph);
    }
}

static void keeps_external_data_inside_the_folder(void **state) {
    scratch_path inner = scratch_join(*state, "inner"), outside = scratch_join(*state, "inner-not/weights.bin");
    void *inner_state = inner.text;
    scratch_write(*state, "inner/other", "");
    scratch_write(*state, "inner-not/weights.bin", "");
    assert_int_equal(truncate(outside.text, 10000), 0);
    assert_int_equal(symlink(outside.text, scratch_join(inner.text, "link").text), 0);
    assert_int_equal(symlink("../inner-not", scratch_join(inner.text, "folder").text), 0);
    char *const escapes[] = {"../inner-not/weights.bin", outside.text, "link", "folder/weights.bin"};
    for (size_t i = 0; i < HG_COUNT(escapes); i++) {
        save_external(&inner_state, LOCATION, escapes[i]);
        expect_refusal(&inner_state, HG_INVALID, "the model's folder");
    }
}

static void names_what_is_wrong_with_external_data(void **state) {
    static const struct {
        int entry;
        hg_status status;
        char *value;
        const char *words;
    } cases[] = {
        {LOCATION, HG_NOT_FOUND, "absent.bin", "initializer w: external data absent.bin: it is missing"},
        {LOCATION, HG_INVALID, "pointer.bin", "Git LFS pointer"},
        {LOCATION, HG_INVALID, ".", "not a regular file"},
        {LOCATION, HG_INVALID, "", "no location"},
        {OFFSET, HG_INVALID, "17", "truncated: the tensor ends at byte 8017, but the file has 8016"},
        {OFFSET, HG_INVALID, "-16", "not a count of bytes"},
        {OFFSET, HG_INVALID, "18446744073709551615", "not a count of bytes"},
        {LENGTH, HG_INVALID, "4", "needs 8000 bytes"},
    };
    scratch_write(*state, "pointer.bin", LFS_POINTER);
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        save_external(state, cases[i].entry, cases[i].value);
        expect_refusal(state, cases[i].status, cases[i].words);
    }
}

/* A pointer can be long enough to pass for a small tensor's bytes. */
static void takes_no_pointer_for_weights(void **state) {
    test_onnx *model = model_of("w = [1,2]; output w INT64");
    test_onnx_externalize(model, *state, "w.bin");
    save(state, model);
    scratch_write(*state, "w.bin", LFS_POINTER);
    expect_refusal(state, HG_INVALID, "Git LFS pointer");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        READER_TEST(refuses_every_truncation),
        READER_TEST(names_other_formats),
        READER_TEST(refuses_what_is_no_file),
        READER_TEST(refuses_deep_nesting),
        READER_TEST(skips_fields_from_later_versions),
        READER_TEST(stays_within_any_budget),
        READER_TEST(notices_a_changed_file),
        READER_TEST(outlives_a_replaced_file),
        READER_TEST(reads_external_data),
        READER_TEST(keeps_external_data_inside_the_folder),
        READER_TEST(names_what_is_wrong_with_external_data),
        READER_TEST(takes_no_pointer_for_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
