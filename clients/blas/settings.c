#include "clients/blas/settings.h"

#include <float.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "base/utf8.h"

enum { DEFAULT_THRESHOLD = 256, DEFAULT_TIMEOUT_S = 2, LONGEST_TIMEOUT_S = 3600, LINE_BYTES = 512 };

void hg_blas_say(const char *format, ...) {
    char line[LINE_BYTES], escaped[LINE_BYTES * HG_ESCAPE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    hg_escape_controls(escaped, line);
    fprintf(stderr, "helmgemm-blas: %s\n", escaped);
}

/* With a decimal point, whatever the program's locale. */
static bool parse_number(const char *text, double least, double most, double *out) {
    const locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain) return false;
    char *end;
    *out = strtod_l(text, &end, plain);
    freelocale(plain);
    return !text[strspn(text, "0123456789.eE+-")] && end != text && !*end && *out >= least && *out <= most;
}

bool hg_blas_budget_parse(const char *text, hg_blas_budget *out) {
    static const char *const names[] = {"", "exact", "high", "balanced", "economy"};
    if (!text || strlen(text) >= sizeof out->text) return false;
    double limit;
    bool is_budget = parse_number(text, 0, DBL_MAX, &limit);
    for (size_t i = 0; i < HG_COUNT(names); i++) is_budget |= strcasecmp(text, names[i]) == 0;
    if (is_budget) memcpy(out->text, text, strlen(text) + 1);
    return is_budget;
}

static const char *variable(const char *name) {
    const char *value = secure_getenv(name);
    return value ? value : "";
}

static hg_status read_text(const char *name, char *out, size_t room, hg_error *err) {
    if (strlen(variable(name)) >= room) return hg_fail(err, HG_INVALID, "%s is over %zu bytes long", name, room - 1);
    memcpy(out, variable(name), strlen(variable(name)) + 1);
    return HG_OK;
}

static hg_status read_number(const char *name, double least, double most, double *out, hg_error *err) {
    if (!*variable(name) || parse_number(variable(name), least, most, out)) return HG_OK;
    return hg_fail(err, HG_INVALID, "%s is '%.40s': expected a number from %g to %g", name, variable(name), least,
                   most);
}

static hg_status read_all(hg_blas_settings *out, hg_error *err) {
    HG_TRY(read_text("HELMGEMM_SERVER", out->server, sizeof out->server, err));
    if (!*out->server) return HG_OK;
    if (strncmp(out->server, "unix:", 5) == 0) out->socket_path = out->server + 5;
    if (out->socket_path &&
        (!*out->socket_path || strlen(out->socket_path) >= sizeof((struct sockaddr_un){0}.sun_path)))
        return hg_fail(err, HG_INVALID, "the socket's path in HELMGEMM_SERVER is empty, or too long for a socket");
    HG_TRY(read_text("HELMGEMM_KEY", out->key, sizeof out->key, err));
    HG_TRY(read_text("HELMGEMM_CA_FILE", out->ca_file, sizeof out->ca_file, err));
    double timeout_s = DEFAULT_TIMEOUT_S;
    HG_TRY(read_number("HELMGEMM_BLAS_THRESHOLD", 0, 1e6, &out->threshold, err));
    HG_TRY(read_number("HELMGEMM_BLAS_TIMEOUT", 2e-3 * HG_GEMM_HEARTBEAT_MS, LONGEST_TIMEOUT_S, &timeout_s, err));
    out->timeout_ms = (int)(timeout_s * 1000);
    out->logs = *variable("HELMGEMM_BLAS_LOG") && strcmp(variable("HELMGEMM_BLAS_LOG"), "0") != 0;
    if (hg_blas_budget_parse(variable("HELMGEMM_BUDGET"), &out->budget)) return HG_OK;
    return hg_fail(err, HG_INVALID,
                   "HELMGEMM_BUDGET is '%.40s': expected exact, high, balanced, economy or a number such as 0.005",
                   variable("HELMGEMM_BUDGET"));
}

void hg_blas_settings_read(hg_blas_settings *out) {
    *out = (hg_blas_settings){.threshold = DEFAULT_THRESHOLD};
    hg_error err;
    if (read_all(out, &err) == HG_OK) return;
    hg_blas_say("%s. No server is used", err.text);
    *out->server = '\0';
}
