/* `hgctl embed`. Texts go in batches as they are read, so input of any length takes little memory. */
#include <stdlib.h>
#include <unistd.h>

#include "base/wire/decimal.h"
#include "clients/hgctl/session.h"

enum { BATCH_TEXTS = 64, BATCH_BYTES = 256 << 10 };

typedef struct {
    hgctl_session *session;
    int64_t dimensions;
    hg_text request;
    bool is_blank[BATCH_TEXTS];
    size_t count, sent_count; /* all texts, and those that are not blank */
    size_t earlier_count;     /* in the batches before */
} batch;

static void print_vector(const json_t *vector, char separator) {
    for (size_t i = 0; i < json_array_size(vector); i++) {
        char number[HG_DECIMAL_ROOM_BYTES];
        const char *end = hg_decimal_write_f32(number, (float)json_number_value(json_array_get(vector, i)));
        if (i) putchar(separator);
        fwrite(number, 1, end - number, stdout);
    }
}

static bool print_line(const batch *texts, size_t index, const helmgemm_call *call, const json_t *vector) {
    if (!texts->session->wants_json) {
        print_vector(vector, ' ');
        putchar('\n');
        return true;
    }
    printf("{\"index\":%zu,\"embedding\":%s", texts->earlier_count + index, vector ? "[" : "null}\n");
    print_vector(vector, ',');
    return !vector || hgctl_print_json(texts->session, call, "]}", 2);
}

static bool flush(batch *texts) {
    hgctl_session *session = texts->session;
    helmgemm_call *call = NULL;
    json_t *reply = NULL;
    if (texts->sent_count) {
        hg_text_quote(&texts->request, "],\"model\":", session->operands[0]);
        if (texts->dimensions) hg_text_print(&texts->request, ",\"dimensions\":%d", (int)texts->dimensions);
        hg_text_print(&texts->request, "}");
        if (!hgctl_check(session, hg_text_status(&texts->request))) return false;
        call = helmgemm_call_create(session->client, "POST", "/v1/embeddings");
        helmgemm_call_add_bytes(call, texts->request.data, texts->request.bytes);
        reply = hgctl_run_for_json(session, call);
    }
    const json_t *data = json_object_get(reply, "data");
    bool is_done = json_array_size(data) == texts->sent_count;
    if (reply && !is_done) hgctl_fail(session, HGCTL_FAILED, "the reply has no vector for each text");
    if (!is_done && texts->earlier_count)
        hgctl_fail(session, HGCTL_FAILED, "that was in the batch whose input[0] is the first text after number %zu",
                   texts->earlier_count);
    for (size_t i = 0, sent = 0; is_done && i < texts->count; i++) {
        const json_t *entry = texts->is_blank[i] ? NULL : json_array_get(data, sent++);
        is_done = print_line(texts, i, call, json_object_get(entry, "embedding"));
    }
    if (is_done) hgctl_print_cost(session, call);
    json_decref(reply);
    helmgemm_call_destroy(call);
    texts->earlier_count += texts->count;
    texts->count = texts->sent_count = texts->request.bytes = 0;
    return is_done && fflush(stdout) == 0;
}

static bool add_text(batch *texts, const char *text, size_t bytes, bool is_awaited) {
    texts->is_blank[texts->count++] = bytes == 0;
    if (bytes) hg_text_quote_bytes(&texts->request, texts->sent_count++ ? "," : "{\"input\":[", text, bytes);
    return (!is_awaited && texts->count < BATCH_TEXTS && texts->request.bytes < BATCH_BYTES) || flush(texts);
}

static bool add_lines(batch *texts) {
    const bool is_typed = isatty(STDIN_FILENO);
    char *line = NULL;
    size_t room = 0;
    bool goes_on = true;
    for (ssize_t length; goes_on && (length = getline(&line, &room, stdin)) >= 0;) {
        size_t bytes = length;
        const char *text = hgctl_trim(line, &bytes);
        goes_on = add_text(texts, text, bytes, is_typed);
    }
    if (goes_on && !feof(stdin)) goes_on = hgctl_fail(texts->session, HGCTL_FAILED, "standard input: %m");
    free(line);
    return goes_on;
}

bool hgctl_embed(hgctl_session *session) {
    batch texts = {session, .request = hgctl_text(session)};
    if (!hgctl_flag_integer(session, "dimensions", 1, INT32_MAX, &texts.dimensions)) return false;
    for (size_t i = 1; i < session->operand_count; i++)
        if (!add_text(&texts, session->operands[i], strlen(session->operands[i]), false)) return false;
    return (session->operand_count > 1 || add_lines(&texts)) && flush(&texts);
}
