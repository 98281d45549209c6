/* Inference requests and replies as bytes. JSON is written here with ' for ". */
#include <math.h>
#include <stdio.h>

#include "base/wire/infer_reply.h"
#include "base/wire/tensor_json.h"
#include "tests/check.h"
#include "tests/support/format.h"
#include "tests/support/tensor_text.h"

typedef struct {
    hg_arena arena;
    hg_error err;
    hg_infer_request request;
    char *binary; /* where the binary part began */
} fixture;

static int set_up(void **state) { return (*state = calloc(1, sizeof(fixture))) ? 0 : -1; }

static int tear_down(void **state) {
    hg_arena_fini(&((fixture *)*state)->arena);
    free(*state);
    return 0;
}

static char *requote(fixture *f, const char *text) {
    char *copy = hg_arena_text(&f->arena, text, strlen(text), &f->err);
    for (char *at = copy; (at = strchr(at, '\''));) *at = '"';
    return copy;
}

/* The binary part starts at a multiple of 16, as the server puts it. */
static hg_status read_body(fixture *f, const char *json, const void *binary, size_t binary_bytes) {
    size_t json_bytes = strlen(json), lead = hg_round_up(json_bytes, 16);
    f->binary = (char *)hg_arena_bytes(&f->arena, lead + binary_bytes, &f->err) + lead;
    char *body = memcpy(f->binary - json_bytes, requote(f, json), json_bytes);
    memcpy(f->binary, binary, binary_bytes);
    return hg_infer_request_read(body, json_bytes, json_bytes + binary_bytes, &f->arena, &f->request, &f->err);
}

HG_PRINTF(2, 3) static hg_status read_json(fixture *f, const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *json = test_format(format, args);
    va_end(args);
    hg_status status = read_body(f, json, "", 0);
    free(json);
    return status;
}

static hg_status read_data(fixture *f, const char *type, const char *shape, const char *data) {
    return read_json(f, "{'inputs':[{'name':'x','datatype':'%s','shape':%s,'data':%s}]}", type, shape, data);
}

static void expect_tensor(fixture *f, const hg_wire_tensor *input, const char *text) {
    const hg_tensor expected = test_tensor(&f->arena, 0, "%s", text);
    assert_int_equal(input->tensor.type, expected.type);
    assert_true(hg_shape_equal(&input->tensor.shape, &expected.shape));
    assert_memory_equal(input->tensor.data, expected.data, hg_tensor_bytes(&expected));
}

static const char *finish(hg_text *text) {
    hg_text_print(text, "%c", 0);
    assert_false(text->has_failed);
    return text->data;
}

static void every_type_keeps_its_extremes(void **state) {
    fixture *f = *state;
    const struct {
        const char *type, *data;
        const void *values;
    } cases[] = {
        {"BOOL", "[true,false]", (uint8_t[]){1, 0}},
        {"INT8", "[-128,127]", (int8_t[]){INT8_MIN, INT8_MAX}},
        {"INT16", "[-32768,32767]", (int16_t[]){INT16_MIN, INT16_MAX}},
        {"INT32", "[-2147483648,2147483647]", (int32_t[]){INT32_MIN, INT32_MAX}},
        {"INT64", "[-9223372036854775808,9223372036854775807]", (int64_t[]){INT64_MIN, INT64_MAX}},
        {"INT64", "[-1,9007199254740993]", (int64_t[]){-1, 9007199254740993}},
        {"UINT8", "[0,255]", (uint8_t[]){0, UINT8_MAX}},
        {"UINT16", "[0,65535]", (uint16_t[]){0, UINT16_MAX}},
        {"UINT32", "[0,4294967295]", (uint32_t[]){0, UINT32_MAX}},
        {"UINT64", "[0,18446744073709551615]", (uint64_t[]){0, UINT64_MAX}},
        {"FP16", "[-65504.0,0.5]", (uint16_t[]){0xfbff, 0x3800}},
        {"BF16", "[-2.0,Infinity]", (uint16_t[]){0xc000, 0x7f80}},
        {"FP32", "[0.1,-Infinity]", (float[]){0.1f, -INFINITY}},
        {"FP32", "[NaN,-0.0]", (float[]){NAN, -0.0f}},
        {"FP64", "[0.1,1e+300]", (double[]){0.1, 1e300}},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        expect_ok(read_data(f, cases[i].type, "[2]", cases[i].data), &f->err);
        const hg_tensor *tensor = &f->request.inputs->tensor;
        assert_memory_equal(tensor->data, cases[i].values, hg_tensor_bytes(tensor));
        hg_text text = {.arena = &f->arena, .err = &f->err};
        hg_tensor_print_json(&text, tensor);
        assert_string_equal(finish(&text), cases[i].data);
    }
}

static void data_may_be_flat_or_nested(void **state) {
    fixture *f = *state;
    static const char *const cases[][3] = {
        {"[2,1,2]", "[1,2,3,4]", "INT32[2,1,2]{1,2,3,4}"},
        {"[2,1,2]", "[[[1,2]],[[3,4]]]", "INT32[2,1,2]{1,2,3,4}"},
        {"[2,1,2]", "[ [1.0, 2] ,\r\n\t[3, 4e0] ]", "INT32[2,1,2]{1,2,3,4}"},
        {"[]", "[7]", "INT32[]{7}"},
        {"[]", "7", "INT32[]{7}"},
        {"[2,0]", "[[],[]]", "INT32[2,0]~1"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        expect_ok(read_data(f, "INT32", cases[i][0], cases[i][1]), &f->err);
        expect_tensor(f, f->request.inputs, cases[i][2]);
    }
}

static void fields_come_in_any_order_among_unknown_ones(void **state) {
    fixture *f = *state;
    expect_ok(read_json(f, "\xef\xbb\xbf{'outputs':[{'parameters':{'binary_data':false},'name':'p'},{'name':'q'}],"
                           "'extra':{'inputs':[{'name':1}],'id':[]},'id':'NaN \\' Infinity \\u00e9\\\\','inputs':["
                           "{'data':[[1,NaN]],'datatype':'FP32','name':'a','parameters':null,'shape':[1,2]},"
                           "{'name':'b','shape':[1],'datatype':'INT8','data':[5],'note':[{'data':'x'}]},"
                           "{'shape':[2],'datatype':'BOOL','data':[0,1],'name':'c'}],"
                           "'parameters':{'priority':1,'sequence_id':0,'binary_data_output':true}}\n"),
              &f->err);
    assert_string_equal(f->request.id, "NaN \" Infinity \xc3\xa9\\");
    const hg_wire_tensor *input = f->request.inputs, *output = f->request.outputs;
    expect_tensor(f, input, "FP32[1,2]{1,nan}");
    expect_tensor(f, input->next, "INT8[1]{5}");
    expect_tensor(f, input->next->next, "BOOL[2]{0,1}");
    assert_null(input->next->next->next);
    assert_false(output->is_binary);
    assert_true(output->next->is_binary);
    assert_string_equal(output->next->name, "q");
}

static void binary_tensors_are_copied_only_to_align_them(void **state) {
    fixture *f = *state;
    const char *json = "{'inputs':[{'name':'a','shape':[3],'datatype':'UINT8','parameters':{'binary_data_size':3}},"
                       "{'name':'j','shape':[1],'datatype':'INT8','data':[9]},"
                       "{'name':'b','shape':[1],'datatype':'INT32','parameters':{'binary_data_size':4}}]}";
    const char binary[] = {1, 2, 3, 4, 1, 0, 0, 99};
    expect_ok(read_body(f, json, binary, 7), &f->err);
    const hg_wire_tensor *first = f->request.inputs, *last = first->next->next;
    expect_tensor(f, first, "UINT8[3]{1,2,3}");
    expect_tensor(f, last, "INT32[1]{260}");
    assert_ptr_equal(first->tensor.data, f->binary);
    assert_int_equal((uintptr_t)last->tensor.data % 4, 0);
    expect_error(read_body(f, json, binary, 6), HG_INVALID, &f->err,
                 "input \"b\": expected 4 bytes of binary data, but the body has 3");
    expect_error(read_body(f, json, binary, 8), HG_INVALID, &f->err, "ends with 1 bytes that no input");
}

static void bad_data_is_named(void **state) {
    fixture *f = *state;
    static const char *const cases[][4] = {
        {"FP32", "[3]", "[1,2]", "'data' has 2 elements, but shape [3] needs 3"},
        {"FP32", "[1]", "[1,2,3]", "'data' has 3 elements, but shape [1] needs 1"},
        {"FP32", "[2,3]", "[[1,2],[3,4],[5,6]]", "'data' has an inner array of 2 elements from element 0"},
        {"FP32", "[2,2]", "[1,[2,3],4]", "'data' has an inner array of 2 elements from element 1"},
        {"FP32", "[2]", "[1,'2']", "element 1 of 'data' is '2': expected a number"},
        {"FP32", "[1]", "[null]", "element 0 of 'data' is null"},
        {"FP32", "[1]", "[true]", "element 0 of 'data' is true"},
        {"FP32", "[1]", "{'a':1}", "element 0 of 'data' is an object"},
        {"FP32", "[1]", "[1e39]", "element 0 of 'data' is 1e39: expected a number in the range of FP32"},
        {"FP16", "[1]", "[65520]", "element 0 of 'data' is 65520: expected a number in the range of FP16"},
        {"INT8", "[1]", "[128]", "element 0 of 'data' is 128: expected a whole number from -128 to 127"},
        {"INT8", "[1]", "[-129]", "element 0 of 'data' is -129"},
        {"UINT64", "[1]", "[-1]", "element 0 of 'data' is -1: expected a whole number from 0 to 18446744073709551615"},
        {"INT64", "[1]", "[9223372036854775808]", "element 0 of 'data' is 9223372036854775808"},
        {"INT64", "[1]", "[1.5]", "element 0 of 'data' is 1.5: expected a whole number"},
        {"INT64", "[1]", "[NaN]", "element 0 of 'data' is NaN"},
        {"BOOL", "[1]", "[2]", "element 0 of 'data' is 2: expected true or false"},
        {"float", "[1]", "[1]", "'datatype' is 'float': expected BOOL, INT8"},
        {"FP32", "[-1]", "[1]", "'shape' holds -1: expected a whole number"},
        {"FP32", "['1']", "[1]", "'shape' holds '1': expected a whole number"},
        {"FP32", "4", "[1]", "'shape' is 4: expected an array"},
        {"FP32", "[1,1,1,1,1,1,1,1,1]", "[1]", "'shape' has over 8 dimensions"},
        {"FP32", "[4294967296,4294967296]", "[]", "'shape' [4294967296,4294967296] has over 2^48 elements"},
        {"FP32", "[2]", "[1NaN]", "broken JSON at byte 62"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        expect_error(read_data(f, cases[i][0], cases[i][1], cases[i][2]), HG_INVALID, &f->err, requote(f, cases[i][3]));
        assert_ptr_equal(strstr(f->err.text, "input \"x\": "), f->err.text);
    }
}

static void bad_fields_are_named(void **state) {
    fixture *f = *state;
    static const char *const cases[][2] = {
        {"", "the body is empty"},
        {"[]", "the body is an array: expected an object"},
        {"{'inputs':[", "broken JSON at byte 11 of 11"},
        {"{} x", "trailing garbage"},
        {"{'id':'\xff'}", "invalid bytes in UTF8"},
        {"{'id':7}", "'id' is 7: expected a string"},
        {"{'id':'a\\u0000b'}", "'id' must be at most 4096 bytes, with no NUL"},
        {"{'inputs':{}}", "'inputs' is an object: expected an array"},
        {"{'inputs':[3]}", "'inputs' holds 3: expected an object"},
        {"{'inputs':[],'inputs':[]}", "'inputs' is given twice"},
        {"{'inputs':[{}]}", "inputs[0]: 'name' is missing"},
        {"{'inputs':[{'name':'x'}]}", "input 'x': 'datatype' is missing"},
        {"{'inputs':[{'name':'x','datatype':'FP32','data':[1]}]}", "input 'x': 'shape' is missing"},
        {"{'inputs':[{'name':'x','datatype':'FP32','shape':[1]}]}", "it has neither"},
        {"{'inputs':[{'data':[1],'name':'x','datatype':'FP32','shape':[2]}]}", "input 'x': 'data' has 1 elements"},
        {"{'inputs':[{'name':'x','datatype':'FP32','shape':[2],'parameters':{'binary_data_size':7}}]}",
         "input 'x': 'binary_data_size' is 7, but FP32 of shape [2] needs 8 bytes"},
        {"{'outputs':[{'name':'y'},{'name':[]}]}", "outputs[1]: 'name' is an array: expected a string"},
        {"{'outputs':[{'name':'y','parameters':{'binary_data':1}}]}", "output 'y': 'binary_data' is 1"},
        {"{'a':[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "nested more than 32 deep"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++)
        expect_error(read_json(f, "%s", cases[i][0]), HG_INVALID, &f->err, requote(f, cases[i][1]));
    expect_error(read_json(f, "{'parameters':{'sequence_id':3}}"), HG_UNSUPPORTED, &f->err, "sequence_id");
    expect_error(read_data(f, "BYTES", "[3]", "[['a'],['']]"), HG_INVALID, &f->err,
                 "2 elements, but shape [3] needs 3");
    expect_error(read_data(f, "BYTES", "[1]", "[7]"), HG_INVALID, &f->err, "expected an array of strings");
    expect_error(read_data(f, "BYTES", "[1]", "'a'"), HG_INVALID, &f->err, "expected an array of strings");
}

static void a_shape_that_lies_takes_no_memory(void **state) {
    fixture *f = *state;
    expect_error(read_data(f, "FP64", "[1000000,1000000]", "[1]"), HG_INVALID, &f->err, "needs 1000000000000");
    assert_in_range(f->arena.held_bytes, 1, 16 << 10);
}

static void replies_are_json_whatever_the_names(void **state) {
    fixture *f = *state;
    hg_wire_tensor second = {NULL, "b\xff\xed\xa0\x80", true, .tensor = test_tensor(&f->arena, 0, "FP32[3]{1}")};
    hg_wire_tensor first = {&second, "\xc3\xa9\xf0\x9f\x98\x80", false,
                            .tensor = test_tensor(&f->arena, 0, "INT8[1,2]{-1,2}")};
    hg_text text = {.arena = &f->arena, .err = &f->err};
    hg_infer_reply_print(&text, &(hg_infer_reply){"m", "1", "a\"\\\n", &first});
    assert_string_equal(finish(&text),
                        requote(f, "{'model_name':'m','model_version':'1','id':'a\\'\\\\\\n','outputs':["
                                   "{'name':'\xc3\xa9\xf0\x9f\x98\x80','datatype':'INT8','shape':[1,2],'data':[-1,2]},"
                                   "{'name':'b\\ufffd\\ufffd\\ufffd\\ufffd','datatype':'FP32','shape':[3],"
                                   "'parameters':{'binary_data_size':12}}]}"));
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(every_type_keeps_its_extremes),
        TEST(data_may_be_flat_or_nested),
        TEST(fields_come_in_any_order_among_unknown_ones),
        TEST(binary_tensors_are_copied_only_to_align_them),
        TEST(bad_data_is_named),
        TEST(bad_fields_are_named),
        TEST(a_shape_that_lies_takes_no_memory),
        TEST(replies_are_json_whatever_the_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
