/* config.pbtxt: its syntax, as protobuf's specification of the text format has it; its fields, as Triton's
 * model_config.proto has them; and how it is held against a model and a folder. */
#include <unistd.h>

#include "server/repository/inspect.h"
#include "server/repository/pbtxt.h"
#include "server/repository/signature.h"
#include "tests/scratch.h"
#include "tests/support/onnx_writer.h"

static void print_tree(hg_text *text, const hg_pbtxt *field) {
    for (; field; field = field->next) {
        hg_text_print(text,
                      field->kind == HG_PBTXT_WORD     ? "%s=%s"
                      : field->kind == HG_PBTXT_STRING ? "%s=<%s>"
                                                       : "%s{%s",
                      field->name, field->text);
        print_tree(text, field->fields);
        hg_text_print(text, "%s%s", field->kind == HG_PBTXT_MESSAGE ? "}" : "", field->next ? " " : "");
    }
}

static void expect_tree(const char *source, const char *expected) {
    hg_arena arena = {0};
    hg_error err;
    hg_pbtxt *tree;
    expect_ok((*source == '{' ? hg_pbtxt_parse_json : hg_pbtxt_parse)(source, strlen(source), &arena, &tree, &err),
              &err);
    hg_text text = {.arena = &arena, .err = &err};
    print_tree(&text, tree);
    hg_text_add(&text, "", 1);
    assert_string_equal(text.data, expected);
    hg_arena_fini(&arena);
}

static void every_spelling_gives_the_same_tree(void **state) {
    (void)state;
    static const char *const spellings[] = {
        "in [ { id: \"a\" dims: [ 3, -1 ] }, { id: \"b\" } ] max_size: 8",
        "in { id: 'a' dims: 3 dims: -1 } in: { id: \"b\" dims: [] } max_size : 8\n",
        "in: [ < id: \"\" 'a', dims: [3,-1,]; > ], in { id: \"\\142\" }; max_size:8 # no last newline",
        ("\xef\xbb\xbf# \"{\r\nin [\r\n {\r\n id: \"\\x61\" # }\r\n\tdims [3,\r\n-1]\r\n },\r\n { id: \"b\" "
         "}\r\n]\r\nmax_size: 8\r\n"),
        "in { id: 'a' # old Macs\r dims: [3, -1] }\rin { id: 'b' }\rmax_size: 8\r",
        "{\"in\": [{\"id\": \"a\", \"dims\": [3, -1]}, {\"id\": \"b\", \"dims\": [], \"x\": null}], \"maxSize\": 8}",
    };
    for (size_t i = 0; i < HG_COUNT(spellings); i++)
        expect_tree(spellings[i], "in{id=<a> dims=3 dims=-1} in{id=<b>} max_size=8");
    expect_tree("a: \"#\\\"\\\\\\n\\u00e9\\u20ac\\U0001f600'\" b: 1.5e-3f",
                "a=<#\"\\\n\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80'> b=1.5e-3f");
    expect_tree(" # nothing\n", "");
}

static void expect_findings(const char *source, bool is_refused, const char *words) {
    hg_arena arena = {0};
    hg_error err;
    hg_model_config config = hg_model_config_default("", &arena);
    expect_ok(hg_model_config_parse(&config, source, strlen(source), *source == '{', &err), &err);
    err = hg_findings_join(config.refusals.count ? &config.refusals : &config.warnings);
    expect_error(config.refusals.count ? HG_INVALID : HG_BUSY, is_refused ? HG_INVALID : HG_BUSY, &err, words);
    hg_arena_fini(&arena);
}

static void faults_are_named_with_their_lines(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\n\nname: \"a\nb\"", "line 3: a string lacks its closing \""},
        {"input [\n{ name: \"a\" }\n{ name: \"b\" } ]", "line 3: expected ',' or ']', not '{'"},
        {"\ninput {\nname: \"a\"\n", "line 2: the { of input is never closed"},
        {"input { name: \"a\" }\r\n}", "line 2: expected a field's name, not '}'"},
        {"// batch\nmax_batch_size: 4", "line 1: expected a field's name; a comment starts with #"},
        {"max_batch_size = 4", "expected ':'"},
        {"max_batch_size:", "expected a value, but the file ends"},
        {"name: \xe2\x80\x9cnet\xe2\x80\x9d", "not the byte 0xe2"},
        {"name: \"a\\0b\"", "bad escape"},
        {"name: \"C:\\models\"", "bad escape"},
        {"\xff\xfen", "UTF-16"},
        {"a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{", "nested over 16 deep"},
        {"name: net", "name is net: expected a string in quotes"},
        {"\nmax_batchsize: 4", "line 2: a config has no field max_batchsize"},
        {"max_batch_size: 4\nmax_batch_size: 8", "line 2: max_batch_size is given twice"},
        {"max_batch_size: -1", "expected a whole number from 0"},
        {"max_batch_size: 99999999999999999999", "expected a whole number from 0"},
        {"input { name: \"a\"\ndims: [1, 0] }", "line 2: dims is 0"},
        {"input { name: \"a\" dims: [1,1,1,1,1,1,1,1,1] }", "at most 8 dimensions"},
        {"input { dims: 1 }", "an input has no name"},
        {"input: 3", "expected fields in braces"},
        {"input { name: \"a\" data_type: FP32 }", "such as TYPE_FP32"},
        {"input { name: \"a\" data_type: TYPE_STRING }", "TYPE_STRING are not supported"},
        {"input { name: \"a\" allow_ragged_batch: true }", "allow_ragged_batch: true is not supported"},
        {"output { name: \"a\" label_filename: \"x/../../y\" }", "inside the model's folder"},
        {"default_model_filename: \"/m.onnx\"", "inside the model's folder"},
        {"version_policy { all {} latest {} }", "just one of"},
        {"version_policy { specific {} }", "no versions"},
        {"platform: \"ensemble\"\nensemble_scheduling {}",
         "\"ensemble\" is not supported; config.pbtxt, line 2: ensemble_scheduling is not"},
        {"sequence_batching { oldest {} }", "sequence_batching is not supported"},
        {"backend: \"tensorrt\"", "the backend \"tensorrt\" is not supported"},
        {"model_transaction_policy { decoupled: True }", "decoupled: true is not supported"},
        {"{\"max_batch_size\": 1,", "in the config, "},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) expect_findings(cases[i][0], true, cases[i][1]);
    expect_findings(
        "instance_group [{count: 2}, {kind: KIND_CPU}] dynamic_batching { max_queue_delay_microseconds: 100 }"
        "backend: 'onnxruntime' optimization {} model_transaction_policy { decoupled: false } parameters { key: 'a' }",
        false, "ignored: instance_group, max_queue_delay_microseconds, parameters");

    char *large = calloc(HG_MAX_CONFIG_BYTES + 2, 1);
    assert_non_null(large);
    expect_findings(memset(large, ' ', HG_MAX_CONFIG_BYTES + 1), true, "over 1 MiB");
    for (size_t i = 0; i + 8 < HG_MAX_CONFIG_BYTES; i += 8) snprintf(large + i, 9, "f%04zx:1 ", i / 8 % 0x10000);
    expect_findings(large, true, " more");
    free(large);
}

/* "net/3 net/1", or the first refusal. */
static void expect_sources(const char *repository, const char *config, const char *expected) {
    scratch_write(repository, "net/config.pbtxt", config);
    hg_sources sources;
    hg_error err;
    const hg_source_options options = {.repositories = &repository, .repository_count = 1};
    expect_ok(hg_sources_find(&sources, &options, "net", NULL, &err), &err);
    hg_text text = {.arena = &sources.arena, .err = &err};
    for (size_t i = 0; i < sources.count; i++)
        hg_text_print(&text, "%s%s", i ? " " : "", sources.items[i].location + strlen(repository) + 1);
    hg_text_add(&text, "", 1);
    assert_string_equal(sources.items->refusal ? sources.items->refusal : text.data, expected);
    hg_arena_fini(&sources.arena);
}

static void the_version_policy_picks_folders(void **state) {
    const char *repository = *state;
    static const char *const files[] = {"net/1/model.onnx",  "net/2/model.onnx", "net/02/model.onnx",
                                        "net/10/model.onnx", "net/11",           "net/v12/model.onnx",
                                        "net2/1/model.onnx"};
    for (size_t i = 0; i < HG_COUNT(files); i++) scratch_write(repository, files[i], "");
    expect_sources(repository, "", "net/10");
    expect_sources(repository, "version_policy { latest { num_versions: 2 } }", "net/10 net/2");
    expect_sources(repository, "version_policy { latest { num_versions: 9 } }", "net/10 net/2 net/1");
    expect_sources(repository, "version_policy: { all: {} }", "net/10 net/2 net/1");
    expect_sources(repository, "version_policy { specific { versions: [1, 7, 10] } }", "net/10 net/1");
    expect_sources(repository, "version_policy { specific { versions: 7 } }",
                   "version_policy names version 7, which has no folder");
    expect_sources(repository, "default_model_filename: 'a..b.onnx'", "net/10/a..b.onnx");
    scratch_write(repository, "net/20/model.py", "");
    expect_sources(repository, "", "model.py is for the backend python, and no Python runs here");

    const hg_source_options options = {.repositories = (const char *[]){scratch_join(repository, "net2").text},
                                       .repository_count = 1};
    static const char *const outside[] = {"..", "../net", "/", ".", ""};
    for (size_t i = 0; i < HG_COUNT(outside); i++) {
        hg_sources sources;
        hg_error err;
        expect_error(hg_sources_find(&sources, &options, outside[i], NULL, &err), i < 3 ? HG_INVALID : HG_NOT_FOUND,
                     &err, i < 3 ? "is a path" : "no model repository has");
        hg_arena_fini(&sources.arena);
    }
}

static hg_error inspect(const char *repository, const char *config) {
    scratch_write(repository, "net/config.pbtxt", config);
    hg_sources sources;
    hg_error err;
    expect_ok(hg_sources_list(&sources, &(hg_source_options){.repositories = &repository, .repository_count = 1}, &err),
              &err);
    hg_findings refusals = {.arena = &sources.arena}, warnings = refusals;
    hg_source_inspect(sources.items, &refusals, &warnings);
    err = hg_findings_join(&refusals);
    hg_arena_fini(&sources.arena);
    return err;
}

static void a_config_is_held_against_its_model(void **state) {
    const char *repository = *state;
    scratch_write(repository, "net/1/model.onnx", "");
    test_onnx_write(scratch_join(repository, "net/1/model.onnx").text,
                    "input x FP32[N,T,6]; y = Neg(x); z = Neg(FP32[2]{1,2}); output y FP32[N,T,6]; output z FP32[2]");
#define BATCHED "max_batch_size: 2 output { name: 'y' } "
    static const char *const cases[][2] = {
        {"", NULL},
        {"input { name: 'x' data_type: TYPE_FP32 dims: [1, -1, -1] }", NULL},
        {BATCHED "input { name: 'x' dims: [-1, 2, 3] reshape { shape: [-1, 6] } }", NULL},
        {"input { name: 'seed' optional: true }", NULL},
        {"input { name: 'x' dims: [-1, 6] }", "\"x\" is [-1,-1,6] in the model, but [-1,6] by the config"},
        {BATCHED "input { name: 'x' dims: [-1, -1, 6] }", "puts a batch before the dims"},
        {BATCHED "input { name: 'x' dims: [4, 7] }", "but [-1,4,7] by the config"},
        {BATCHED "input { name: 'x' dims: [1,1,1,1,1,1,1,1] }", "over 8 dimensions"},
        {BATCHED "input { name: 'x' dims: [13] reshape { shape: [2, 6] } }", "differ in size"},
        {BATCHED "input { name: 'x' dims: [6] reshape { shape: [-1, 6] } }", "differ in size"},
        {BATCHED "input { name: 'x' dims: [2, 6] format: FORMAT_NCHW }", "needs three dims"},
        {"max_batch_size: 2", "output \"z\" is [2] in the model, with no free first axis"},
        {"input { name: 'X' }", "no input \"X\", but has: x"},
        {"output [{ name: 'y' }, { name: 'y' }]", "listed twice"},
        {"input { name: 'x' data_type: TYPE_FP16 } output { name: 'z' label_filename: 'none.txt' }",
         "TYPE_FP32 in the model, but TYPE_FP16 in the config; the label_filename of output \"z\": none.txt: No such "
         "file"},
        {"output { name: 'z' label_filename: '1' }", "not a plain file"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        const hg_error found = inspect(repository, cases[i][0]);
        if (cases[i][1])
            expect_error(HG_INVALID, HG_INVALID, &found, cases[i][1]);
        else
            assert_string_equal(found.text, "");
    }
}

static void links_may_not_lead_out(void **state) {
    scratch_write(*state, "models/..data/1/model.onnx", "");
    scratch_write(*state, "models-2/labels.txt", "");
    const scratch_path repository = scratch_join(*state, "models");
    assert_int_equal(symlink("..data", scratch_join(repository.text, "net").text), 0);
    assert_int_equal(symlink("..", scratch_join(repository.text, "net/1/up").text), 0);
    expect_sources(repository.text, "", "net/1");
    assert_int_equal(symlink("../../../models-2/labels.txt", scratch_join(repository.text, "net/1/vocab.json").text),
                     0);
    const hg_error found = inspect(repository.text, "");
    expect_error(HG_INVALID, HG_INVALID, &found, "net/1/vocab.json is a link that leads out");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_gives_the_same_tree), cmocka_unit_test(faults_are_named_with_their_lines),
        scratch_test(the_version_policy_picks_folders),       scratch_test(links_may_not_lead_out),
        scratch_test(a_config_is_held_against_its_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
