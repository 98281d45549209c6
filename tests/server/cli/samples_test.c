/* Made-up inputs, for ports as the common exporters declare them. */
#include "server/cli/samples.h"

#include <stdio.h>

#include "tests/check.h"
#include "tests/support/tensor_text.h"

static const hg_port decoder[] = {
    {"attention_mask", HG_I64, true, {2, {-1, -1}}, {"batch_size", "past_length + length"}},
    {"input_ids", HG_I64, true, {2, {-1, -1}}, {"batch_size", "length"}},
    {"past.0.key", HG_F16, true, {4, {-1, 2, -1, 4}}, {"batch_size", NULL, "past_length"}},
};

/* `wanted` is the shapes, or words of the error. */
static void expect_shapes(const hg_port *ports, size_t count, const char *choice, bool is_symbol, const char *wanted) {
    hg_arena arena = {0};
    hg_size_choice parsed;
    hg_tensor *tensors;
    hg_error err;
    hg_status status = choice ? hg_size_choice_parse(choice, is_symbol, &parsed, &err) : HG_OK;
    if (status == HG_OK) status = hg_samples_make(ports, count, &parsed, choice != NULL, &arena, &tensors, &err);
    char text[512] = "";
    for (size_t i = 0, used = 0; status == HG_OK && i < count; i++)
        used += snprintf(text + used, sizeof text - used, "%s", hg_shape_format(&tensors[i].shape).text);
    hg_arena_fini(&arena);
    if (wanted[0] != '[') {
        expect_error(status, HG_INVALID, &err, wanted);
        return;
    }
    expect_ok(status, &err);
    assert_string_equal(text, wanted);
}

static void free_dimensions_get_the_usual_sizes(void **state) {
    (void)state;
    const hg_port others[] = {
        {"pixels", HG_F32, true, {4, {-1, -1, -1, -1}}, {0}},
        {"channels_last", HG_F32, true, {4, {-1, -1, -1, 3}}, {0}},
        {"audio", HG_F32, true, {2, {-1, -1}}, {"n", "samples"}},
        {"audio_mask", HG_I32, true, {2, {-1, -1}}, {"n", "samples"}},
        {"time_first", HG_F32, true, {3, {7, -1, 5}}, {NULL, "Batch"}},
        {"scalar", HG_BOOL, true, {0}, {0}},
    };
    expect_shapes(others, HG_COUNT(others), NULL, false, "[1,3,224,224][1,224,224,3][1,16000][1,16000][7,1,5][]");
    expect_shapes(decoder, 3, NULL, false, "[1,128][1,128][1,2,0,4]");
}

static void a_chosen_size_reaches_every_input_with_its_symbol(void **state) {
    (void)state;
    expect_shapes(decoder, 3, "past_length=30", true, "[1,158][1,128][1,2,30,4]");
    static const char *const spellings[] = {"input_ids=8x16", "input_ids=8,16", "input_ids=[8, 16]"};
    for (size_t i = 0; i < HG_COUNT(spellings); i++)
        expect_shapes(decoder, 3, spellings[i], false, "[8,16][8,16][8,2,0,4]");
}

static void bad_choices_are_refused(void **state) {
    (void)state;
    static const char *const broken[] = {"8x16",        "=8", "a=", "a=8x", "a=-1", "a=[8", "a=1x1x1x1x1x1x1x1x1",
                                         "a=9999999999"};
    for (size_t i = 0; i < HG_COUNT(broken); i++) expect_shapes(decoder, 3, broken[i], false, "expected a name");
    expect_shapes(decoder, 3, "length=1x2", true, "batch_size=8");
    expect_shapes(decoder, 3, "ids=1x2", false, "input_ids[batch_size,length] past.0.key[batch_size,2,past_length,4]");
    expect_shapes(decoder, 3, "input_ids=2000000000x2000000000", false, "too large");
    const hg_port any = {.name = "any"};
    expect_shapes(&any, 1, NULL, false, "declares no shape");
    expect_shapes(&any, 1, "any=2x3", false, "[2,3]");
}

static void values_are_valid(void **state) {
    (void)state;
    hg_arena arena = {0};
    hg_tensor *tensors;
    hg_error err;
    expect_ok(hg_samples_make(decoder, 3, &(hg_size_choice){"past_length", true, {1, {16}}}, 1, &arena, &tensors, &err),
              &err);
    double sum_of_squares = 0;
    for (int i = 0; i < 128; i++) {
        assert_true(test_tensor_value(&tensors[0], i) == 1 && test_tensor_value(&tensors[1], i) == 0);
        sum_of_squares += test_tensor_value(&tensors[2], i) * test_tensor_value(&tensors[2], i);
    }
    assert_float_equal(sum_of_squares / 128, 1.0 / 3, 0.1); /* uniform in -1 to 1 */
    hg_arena_fini(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(free_dimensions_get_the_usual_sizes),
        cmocka_unit_test(a_chosen_size_reaches_every_input_with_its_symbol),
        cmocka_unit_test(bad_choices_are_refused),
        cmocka_unit_test(values_are_valid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
