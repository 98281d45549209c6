#include "tests/support/tensor_text.h"

#include <math.h>
#include <string.h>

#include "tests/support/format.h"
#include "tests/support/scanner.h"

hg_tensor test_tensor(hg_arena *arena, uint64_t seed, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = test_format(format, arguments);
    va_end(arguments);
    test_scanner scan = {.at = text, .arena = arena, .random_state = seed};
    hg_tensor tensor = test_scan_tensor(&scan);
    test_scan_expect(&scan, 0);
    free(text);
    return tensor;
}

double test_tensor_error(const hg_tensor *actual, const hg_tensor *expected) {
    if (actual->type != expected->type || !hg_shape_equal(&actual->shape, &expected->shape)) return INFINITY;
    double difference = 0, norm = 0;
    for (int64_t i = 0, count = hg_shape_elements(&expected->shape); i < count; i++) {
        double got = test_tensor_value(actual, i), wanted = test_tensor_value(expected, i);
        if (isfinite(wanted)) norm += wanted * wanted;
        if (got != wanted && !(isnan(got) && isnan(wanted))) difference += (got - wanted) * (got - wanted);
    }
    return isnan(difference) ? INFINITY : difference == 0 ? 0 : sqrt(difference / norm);
}
