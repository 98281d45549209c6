#include "server/http/router.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *start, *end;
} span;

/* Without the scheme and host that a proxy may put first, the query, or a last slash. */
static span find_path(const char *target) {
    const char *host = *target == '/' ? NULL : strstr(target, "://");
    const char *start = host ? host + 3 + strcspn(host + 3, "/?#") : target;
    size_t length = strcspn(start, "?#");
    return (span){start, start + length - (length > 1 && start[length - 1] == '/')};
}

static bool match(const char *pattern, span path, span *arguments) {
    const char *at = path.start;
    for (; *pattern; pattern++) {
        if (*pattern == '*') return true;
        if (at == path.end) return false;
        if (*pattern != '{') {
            if (*pattern != *at++) return false;
            continue;
        }
        if (*at == '/') return false;
        arguments->start = at;
        while (at < path.end && *at != '/') at++;
        arguments++->end = at;
        pattern = strchr(pattern, '}');
    }
    return at == path.end;
}

static int decode(span text, hg_arena *arena, const char **out, hg_error *err) {
    char *to = hg_arena_array(arena, text.end - text.start + 1, 1, err);
    if (!to) return 503;
    *out = to;
    for (const char *at = text.start; at < text.end; at++, to++) {
        *to = *at;
        if (*at != '%') continue;
        bool is_hex = text.end - at > 2 && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2]);
        *to = is_hex ? (char)strtol((char[]){at[1], at[2], 0}, NULL, 16) : 0;
        if (!*to) return hg_fail(err, 400, "the path has a %% that is not followed by two hex digits other than 00");
        at += 2;
    }
    return 0;
}

static bool takes_method(const hg_http_route *route, const char *method) {
    return strcmp(route->method, method) == 0 || (strcmp(route->method, "GET") == 0 && strcmp(method, "HEAD") == 0);
}

int hg_http_find_route(const hg_http_route *routes, hg_http_exchange *exchange, const char **allowed) {
    const span path = find_path(exchange->target);
    const int shown_bytes = (int)hg_min(path.end - path.start, 200);
    hg_error *err = &exchange->refusal;
    *allowed = NULL;
    for (const hg_http_route *route = routes; route->pattern; route++) {
        span arguments[HG_HTTP_MAX_ARGUMENTS] = {0};
        if (!match(route->pattern, path, arguments)) continue;
        if (route->method ? !takes_method(route, exchange->method) : *allowed != NULL) {
            if (!*allowed) *allowed = route->method;
            if (!route->method) exchange->route = route;
            continue;
        }
        for (int i = 0; i < HG_HTTP_MAX_ARGUMENTS && arguments[i].start; i++) {
            int refusal = decode(arguments[i], &exchange->arena, &exchange->arguments[i], err);
            if (refusal) return refusal;
        }
        exchange->route = route;
        return 0;
    }
    if (*allowed)
        return hg_fail(err, 405, "%.*s takes %s, not %s", shown_bytes, path.start, *allowed, exchange->method);
    return hg_fail(err, 404, "there is no route %.*s", shown_bytes, path.start);
}
