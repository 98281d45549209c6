#include "server/dashboard/dashboard.h"

#include <string.h>

#include "server/dashboard/files.h"

/* Names come from callers. Were one ever taken for markup, it could still run nothing and reach nowhere. */
#define POLICY                                                                                                         \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "   \
    "form-action 'none'; frame-ancestors 'self'; require-trusted-types-for 'script'"

static const char *content_type(const char *name) {
    static const char *const types[][2] = {{".html", "text/html; charset=utf-8"},
                                           {".css", "text/css; charset=utf-8"},
                                           {".js", "text/javascript; charset=utf-8"},
                                           {".svg", "image/svg+xml"}};
    const char *ending = strrchr(name, '.');
    for (size_t i = 0; ending && i < HG_COUNT(types); i++)
        if (strcmp(ending, types[i][0]) == 0) return types[i][1];
    return "text/plain; charset=utf-8";
}

void hg_dashboard_send_file(hg_http_exchange *exchange) {
    const char *name = exchange->arguments[0] ? exchange->arguments[0] : "index.html";
    const hg_dashboard_file *file = hg_dashboard_files;
    while (file->name && strcmp(file->name, name) != 0) file++;
    hg_error err;
    if (!file->name) {
        hg_error_set(&err, "the dashboard has no file \"%.200s\"", name);
        hg_http_send_error(exchange, 404, err.text);
        return;
    }
    struct iovec *part = hg_arena_bytes(&exchange->arena, sizeof *part, &err);
    if (!part) {
        hg_http_send_error(exchange, 503, err.text);
        return;
    }
    *part = (struct iovec){(char *)file->start, file->end - file->start};
    hg_http_add_header(exchange, "Content-Security-Policy", POLICY);
    hg_http_add_header(exchange, "X-Content-Type-Options", "nosniff");
    hg_http_add_header(exchange, "Cache-Control", "no-cache");
    hg_http_send(exchange, 200, content_type(name), part, 1);
}
