/* An Einsum's equation, for as many inputs as it has terms. Its output has only its inputs' labels, each once. */
#include "models/ops/layers/equation.h"

#include "tests/fuzz/require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    char *text = strndup((const char *)data, bytes);
    size_t count = 1;
    for (const char *c = text; *c; c++) count += *c == ',';
    hg_term *terms = calloc(count + 1, sizeof *terms);
    hg_error err = {""};
    if (hg_equation_read(text, count, terms, &err) == HG_OK) {
        for (const char *label = terms[count].labels; *label; label++) {
            bool is_known = *label == HG_ELLIPSIS;
            for (size_t i = 0; i < count; i++) is_known |= hg_term_has(&terms[i], *label);
            fuzz_require(is_known && !strchr(label + 1, *label), "an output's label is an input's, and stands once");
        }
    } else {
        fuzz_require(*err.text, "a refusal is explained");
    }
    free(terms);
    free(text);
    return 0;
}
