/* `hgctl transcribe` */
#include "clients/hgctl/session.h"

static bool transcribe(hgctl_session *session, const char *path, const char *format) {
    const char *route = hgctl_flag_value(session, "translate") ? "translations" : "transcriptions";
    helmgemm_call *call = helmgemm_call_create(session->client, "POST", "/v1/audio/%s", route);
    helmgemm_call_add_field(call, "model", session->operands[0]);
    helmgemm_call_add_field(call, "response_format", format);
    for (const char *const *name = (const char *[]){"language", "prompt", NULL}; *name; name++)
        if (hgctl_flag_value(session, *name)) helmgemm_call_add_field(call, *name, hgctl_flag_value(session, *name));
    helmgemm_call_add_file(call, "file", strcmp(path, "-") == 0 ? "/dev/stdin" : path);
    bool is_done = hgctl_run(session, call);
    size_t bytes;
    const char *body = helmgemm_call_body(call, &bytes);
    if (is_done && session->wants_json) {
        is_done = hgctl_print_json(session, call, body, bytes);
    } else if (is_done) {
        hgctl_print(body);
        if (!bytes || body[bytes - 1] != '\n') putchar('\n');
    }
    if (is_done) hgctl_print_cost(session, call);
    helmgemm_call_destroy(call);
    return is_done;
}

/* It stops at the first failure, so that the output's lines stay in step with the files. */
bool hgctl_transcribe(hgctl_session *session) {
    const char *format = hgctl_flag_value(session, "format");
    if (format && session->wants_json) return hgctl_fail(session, HGCTL_USAGE, "give --format or --json, not both");
    if (format && strcmp(format, "text") != 0 && strcmp(format, "srt") != 0 && strcmp(format, "vtt") != 0)
        return hgctl_fail(session, HGCTL_USAGE, "--format is '%s': expected text, srt or vtt", format);
    if (!format) format = session->wants_json ? "verbose_json" : "text";
    for (size_t i = 1; i < session->operand_count; i++) {
        if (transcribe(session, session->operands[i], format)) continue;
        return session->operand_count > 2 && hgctl_fail(session, HGCTL_FAILED, "stopped at %s", session->operands[i]);
    }
    return true;
}
