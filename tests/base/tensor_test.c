/* Element types and shapes. */
#include "base/tensor.h"
#include "tests/check.h"

/* The table of "Tensor Data Types" in the Open Inference Protocol, and Triton's BF16. */
static void types_have_the_protocols_names_and_sizes(void **state) {
    (void)state;
    static const struct {
        const char *name;
        size_t bytes;
    } wanted[] = {{"BOOL", 1},  {"UINT8", 1}, {"UINT16", 2}, {"UINT32", 4}, {"UINT64", 8}, {"INT8", 1}, {"INT16", 2},
                  {"INT32", 4}, {"INT64", 8}, {"FP16", 2},   {"FP32", 4},   {"FP64", 8},   {"BF16", 2}};
    assert_int_equal(HG_COUNT(wanted), HG_PLAIN_TYPE_COUNT);
    hg_type type;
    for (size_t i = 0; i < HG_COUNT(wanted); i++) {
        assert_true(hg_type_parse(wanted[i].name, &type));
        assert_string_equal(hg_type_name(type), wanted[i].name);
        assert_int_equal(hg_type_bytes(type), wanted[i].bytes);
        assert_int_equal(hg_type_is_float(type), strchr(wanted[i].name, 'F') != NULL);
    }
    assert_false(hg_type_parse("FP3", &type));
    assert_false(hg_type_parse("", &type));
}

static void element_counts_refuse_what_could_overflow(void **state) {
    (void)state;
    const int64_t big = INT64_C(1) << 24;
    assert_int_equal(hg_shape_elements(&(hg_shape){0}), 1);
    assert_int_equal(hg_shape_elements(&(hg_shape){4, {2, 3, 224, 224}}), 301056);
    assert_int_equal(hg_shape_elements(&(hg_shape){3, {5, 0, 7}}), 0);
    assert_int_equal(hg_shape_elements(&(hg_shape){2, {big, big}}), big * big);
    assert_int_equal(hg_shape_elements(&(hg_shape){2, {big, big + 1}}), -1);
    assert_int_equal(hg_shape_elements(&(hg_shape){2, {big, big << 16}}), -1); /* wraps to zero */
    assert_int_equal(hg_shape_elements(&(hg_shape){3, {0, INT64_MAX, 2}}), -1);
    assert_int_equal(hg_shape_elements(&(hg_shape){2, {-2, -3}}), -1);
    assert_int_equal(hg_tensor_bytes(&(hg_tensor){.type = HG_I64, .shape = {2, {3, 5}}}), 120);
}

static void shapes_compare_only_within_their_rank(void **state) {
    (void)state;
    assert_true(hg_shape_equal(&(hg_shape){1, {4, 9}}, &(hg_shape){1, {4, 8}}));
    assert_false(hg_shape_equal(&(hg_shape){2, {4, 9}}, &(hg_shape){2, {4, 8}}));
    assert_false(hg_shape_equal(&(hg_shape){1, {4, 1}}, &(hg_shape){2, {4, 1}}));
}

static void the_longest_shape_is_printed_whole(void **state) {
    (void)state;
    assert_string_equal(hg_shape_format(&(hg_shape){0}).text, "[]");
    assert_string_equal(hg_shape_format(&(hg_shape){3, {-1, 3, 224}}).text, "[-1,3,224]");
    hg_shape longest = {.rank = HG_MAX_RANK};
    for (int axis = 0; axis < HG_MAX_RANK; axis++) longest.dims[axis] = INT64_MIN;
    hg_shape_text printed = hg_shape_format(&longest);
    assert_int_equal(strlen(printed.text), HG_MAX_RANK * strlen("-9223372036854775808,") + 1);
    assert_string_equal(strrchr(printed.text, ','), ",-9223372036854775808]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_have_the_protocols_names_and_sizes),
        cmocka_unit_test(element_counts_refuse_what_could_overflow),
        cmocka_unit_test(shapes_compare_only_within_their_rank),
        cmocka_unit_test(the_longest_shape_is_printed_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
