#include "models/ops/layers/equation.h"

hg_status hg_term_add(hg_term *term, char label, hg_error *err) {
    const size_t length = strlen(term->labels);
    if (length - hg_term_has(term, HG_ELLIPSIS) + (label != HG_ELLIPSIS) > HG_MAX_RANK)
        return hg_fail(err, HG_UNSUPPORTED, "the equation needs a tensor of more than %d axes", HG_MAX_RANK);
    term->labels[length] = label;
    term->labels[length + 1] = '\0';
    return HG_OK;
}

static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/* Leaves `*text` at the first character that is no part of it. */
static hg_status read_term(const char **text, hg_term *out, hg_error *err) {
    *out = (hg_term){0};
    for (;;) {
        *text += strspn(*text, " ");
        const bool is_ellipsis = strncmp(*text, "...", 3) == 0 && !hg_term_has(out, HG_ELLIPSIS);
        if (!is_ellipsis && !is_letter(**text)) return HG_OK;
        HG_TRY(hg_term_add(out, **text, err));
        *text += is_ellipsis ? 3 : 1;
    }
}

static hg_status imply_output(const size_t *uses, hg_term *out, hg_error *err) {
    *out = (hg_term){0};
    for (int label = 0; label < HG_LABELS; label++)
        if (label == HG_ELLIPSIS ? uses[label] > 0 : uses[label] == 1) HG_TRY(hg_term_add(out, (char)label, err));
    return HG_OK;
}

hg_status hg_equation_read(const char *text, size_t count, hg_term *terms, hg_error *err) {
    size_t uses[HG_LABELS] = {0};
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && *text++ != ',') return hg_fail(err, HG_INVALID, "the equation has no term for input %zu", i);
        HG_TRY(read_term(&text, &terms[i], err));
        for (const char *label = terms[i].labels; *label; label++) uses[(unsigned char)*label]++;
    }
    if (!*text) return imply_output(uses, &terms[count], err);
    if (strncmp(text, "->", 2) == 0) {
        text += 2;
        HG_TRY(read_term(&text, &terms[count], err));
    }
    if (*text) return hg_fail(err, HG_INVALID, "the equation should end before \"%.40s\"", text);
    for (const char *label = terms[count].labels; *label; label++)
        if (*label != HG_ELLIPSIS && (uses[(unsigned char)*label] == 0 || strchr(label + 1, *label)))
            return hg_fail(err, HG_INVALID, "the output's label %c must be an input's, and stand once", *label);
    return HG_OK;
}
