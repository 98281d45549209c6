#include "models/hub/client.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "models/hub/paths.h"

enum { STALL_SECONDS = 30, ATTEMPTS = 3, FIRST_PAUSE_US = 200000, MAX_JSON_BYTES = 32 << 20, MAX_PAGES = 100 };

typedef struct {
    hg_hub_client *client;
    hg_hub_sink *sink;
    bool has_body;
    uint64_t last_heard_ns;
    hg_status sink_status;
    hg_error *err;
} transfer;

static const char *setting(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static hg_status read_settings(hg_hub_client *client, hg_error *err) {
    const char *endpoint = setting("HF_ENDPOINT", "https://huggingface.co");
    if (strncmp(endpoint, "http://", 7) != 0 && strncmp(endpoint, "https://", 8) != 0)
        return hg_fail(err, HG_INVALID, "HF_ENDPOINT must start with https:// or http://");
    size_t length = strlen(endpoint);
    while (endpoint[length - 1] == '/') length--;
    HG_TRY(hg_path_format(client->endpoint, err, "%.*s", (int)length, endpoint));

    /* A token that came from a file often brings its line's end. */
    const char *const space = " \t\r\n", *token = setting("HF_TOKEN", "");
    token += strspn(token, space);
    length = strcspn(token, space);
    if (token[length + strspn(token + length, space)] || length >= sizeof client->token)
        return hg_fail(err, HG_INVALID, "HF_TOKEN must be one word of under %zu bytes", sizeof client->token);
    memcpy(client->token, token, length);

    const char *seconds = setting("HF_HUB_DOWNLOAD_TIMEOUT", NULL);
    char *end = "";
    client->stall_seconds = seconds ? strtol(seconds, &end, 10) : STALL_SECONDS;
    if (*end || client->stall_seconds <= 0)
        return hg_fail(err, HG_INVALID, "HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds above 0");
    return HG_OK;
}

static long reply_code(const hg_hub_client *client) {
    long code = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static const char *reply_header(const hg_hub_client *client, const char *name) {
    struct curl_header *header;
    return curl_easy_header(client->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
}

static size_t receive(char *data, size_t one, size_t bytes, void *context) {
    (void)one;
    transfer *state = context;
    hg_hub_sink *sink = state->sink;
    /* A server may ignore the range and send everything. */
    if (!state->has_body && reply_code(state->client) != 206) sink->offset = 0;
    state->has_body = true;
    state->sink_status = bytes > sink->limit_bytes - sink->offset
                             ? hg_fail(state->err, HG_IO, "the hub sent more than %" PRIu64 " bytes", sink->limit_bytes)
                             : sink->write(sink, data, bytes, state->err);
    if (state->sink_status != HG_OK) return 0;
    sink->offset += bytes;
    state->last_heard_ns = hg_now_ns();
    return bytes;
}

/* libcurl's own low-speed limit averages over five seconds, and does not cover connecting. */
static int has_stalled(void *context, curl_off_t total, curl_off_t done, curl_off_t upload_total, curl_off_t sent) {
    (void)total, (void)done, (void)upload_total, (void)sent;
    const transfer *state = context;
    return (long)((hg_now_ns() - state->last_heard_ns) / 1000000000) >= state->client->stall_seconds;
}

hg_status hg_hub_client_init(hg_hub_client *client, hg_error *err) {
    *client = (hg_hub_client){.attempts = ATTEMPTS};
    HG_TRY(read_settings(client, err));
    CURL *curl = client->curl = curl_easy_init();
    if (!curl) return hg_fail(err, HG_NO_MEMORY, "cannot start libcurl");
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, strncmp(client->endpoint, "https:", 6) == 0 ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "helmgemm/" HG_VERSION);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, has_stalled);
    const char *authorities = setting("SSL_CERT_FILE", NULL);
    if (authorities) curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    return HG_OK;
}

void hg_hub_client_fini(hg_hub_client *client) { curl_easy_cleanup(client->curl); }

hg_status hg_hub_escape(const char *text, const char *kept, char out[PATH_MAX], hg_error *err) {
    if (strlen(text) >= PATH_MAX / 3) return hg_fail(err, HG_INVALID, "the name %.100s... is too long", text);
    for (*out = 0; *text; text++) {
        unsigned char byte = *text;
        bool is_plain = isalnum(byte) || strchr("-._~", byte) || strchr(kept, byte);
        out += snprintf(out, 4, is_plain ? "%c" : "%%%02X", byte);
    }
    return HG_OK;
}

/* HG_BUSY marks a failure that is worth another attempt. */
static hg_status explain_reply(const hg_hub_client *client, hg_error *err) {
    long code = reply_code(client);
    const char *reason = reply_header(client, "X-Error-Code");
    const char *advice =
        *client->token ? "check that HF_TOKEN may read it" : "set HF_TOKEN to a token that may read it";
    if (strcmp(reason, "RevisionNotFound") == 0) return hg_fail(err, HG_NOT_FOUND, "the hub has no such revision");
    if (strcmp(reason, "GatedRepo") == 0)
        return hg_fail(err, HG_INVALID, "the model is gated: accept its terms on its page, and %s", advice);
    if (code == 401 || code == 403 || code == 404)
        return hg_fail(err, HG_NOT_FOUND, "the hub answered %ld: check the name, and if the model is private, %s", code,
                       advice);
    return hg_fail(err, code == 408 || code == 429 || code >= 500 ? HG_BUSY : HG_IO, "the hub answered %ld", code);
}

static hg_status attempt(hg_hub_client *client, const char *url, hg_hub_sink *sink, hg_error *err) {
    if (!sink->can_resume) sink->offset = 0;
    transfer state = {.client = client, .sink = sink, .last_heard_ns = hg_now_ns(), .err = err};
    char range[32], detail[CURL_ERROR_SIZE] = "";
    snprintf(range, sizeof range, "%" PRIu64 "-", sink->offset);
    /* libcurl itself drops the token when a redirect leaves the first URL's scheme, host or port. */
    size_t length = strlen(client->endpoint);
    bool sends_token = *client->token && strncmp(url, client->endpoint, length) == 0 && url[length] == '/';
    CURL *curl = client->curl;
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, sends_token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, sends_token ? client->token : NULL);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_RANGE, sink->offset ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &state);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &state);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    if (result == CURLE_OK || state.sink_status != HG_OK) return state.sink_status;
    if (result == CURLE_HTTP_RETURNED_ERROR) return explain_reply(client, err);
    if (result == CURLE_ABORTED_BY_CALLBACK)
        return hg_fail(err, HG_BUSY, "the hub sent nothing for %ld s", client->stall_seconds);
    return hg_fail(err, HG_BUSY, "cannot fetch from the hub: %s", *detail ? detail : curl_easy_strerror(result));
}

hg_status hg_hub_get(hg_hub_client *client, const char *url, hg_hub_sink *sink, hg_error *err) {
    uint64_t furthest = sink->offset;
    for (int failures = 0;;) {
        hg_status status = attempt(client, url, sink, err);
        if (status != HG_BUSY) return status;
        failures = sink->can_resume && sink->offset > furthest ? 0 : failures + 1;
        furthest = hg_max(furthest, sink->offset);
        if (failures == client->attempts) return HG_IO;
        usleep(FIRST_PAUSE_US * failures * failures);
    }
}

typedef struct {
    hg_hub_sink sink;
    char *text;
} text_sink;

static hg_status write_text(hg_hub_sink *sink, const char *data, size_t bytes, hg_error *err) {
    (void)err;
    memcpy(((text_sink *)sink)->text + sink->offset, data, bytes);
    return HG_OK;
}

static hg_status get_page(hg_hub_client *client, const char *url, uint64_t *room_bytes, json_t **out, hg_error *err) {
    /* Only the pages that a reply fills take memory. */
    text_sink body = {{.write = write_text, .limit_bytes = *room_bytes}, malloc(MAX_JSON_BYTES)};
    if (!body.text) return hg_fail(err, HG_NO_MEMORY, "out of memory for the hub's reply");
    hg_status status = hg_hub_get(client, url, &body.sink, err);
    *out = status == HG_OK ? json_loadb(body.text, body.sink.offset, 0, NULL) : NULL;
    *room_bytes -= body.sink.offset;
    free(body.text);
    if (status == HG_OK && !*out) return hg_fail(err, HG_IO, "the hub's reply is not JSON; is HF_ENDPOINT right?");
    return status;
}

/* From `Link: <URL>; rel="next"`. Leaves `out` empty on the last page. */
static hg_status find_next_page(const hg_hub_client *client, char out[PATH_MAX], hg_error *err) {
    const char *links = reply_header(client, "Link"), *relation = strstr(links, "rel=\"next\"");
    const char *start = relation ? memrchr(links, '<', relation - links) : NULL;
    *out = 0;
    return start ? hg_path_format(out, err, "%.*s", (int)strcspn(start + 1, ">"), start + 1) : HG_OK;
}

static hg_status add_later_pages(hg_hub_client *client, uint64_t room_bytes, json_t *array, hg_error *err) {
    for (int pages = 1; pages <= MAX_PAGES; pages++) {
        char url[PATH_MAX];
        json_t *page;
        HG_TRY(find_next_page(client, url, err));
        if (!*url) return HG_OK;
        HG_TRY(get_page(client, url, &room_bytes, &page, err));
        int failure = json_array_extend(array, page);
        json_decref(page);
        if (failure) return hg_fail(err, HG_IO, "a page of the hub's list is not an array");
    }
    return hg_fail(err, HG_UNSUPPORTED, "the hub's list has more than %d pages", MAX_PAGES);
}

hg_status hg_hub_get_json(hg_hub_client *client, const char *url, json_t **out, hg_error *err) {
    uint64_t room_bytes = MAX_JSON_BYTES;
    HG_TRY(get_page(client, url, &room_bytes, out, err));
    hg_status status = json_is_array(*out) ? add_later_pages(client, room_bytes, *out, err) : HG_OK;
    if (status != HG_OK) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}
