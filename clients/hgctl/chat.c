/* `hgctl chat` */
#include <stdlib.h>
#include <unistd.h>

#include "clients/hgctl/session.h"

typedef struct {
    hgctl_session *session;
    hg_text request; /* its JSON so far, with the list of messages open */
    hg_text answer;
    bool is_cut_off;
} conversation;

static void add_message(conversation *chat, const char *role, const char *text, size_t bytes) {
    hg_text *request = &chat->request;
    const bool is_first = request->has_failed || request->data[request->bytes - 1] == '[';
    hg_text_print(request, "%s{\"role\":\"%s\"", is_first ? "" : ",", role);
    hg_text_quote_bytes(request, ",\"content\":", text, bytes);
    hg_text_print(request, "}");
}

static bool begin(conversation *chat) {
    hgctl_session *session = chat->session;
    int64_t max_tokens = 0, seed = 0;
    double temperature = -1;
    if (!hgctl_flag_integer(session, "max-tokens", 1, INT32_MAX, &max_tokens) ||
        !hgctl_flag_integer(session, "seed", INT64_MIN, INT64_MAX, &seed) ||
        !hgctl_flag_number(session, "temperature", 0, 2, &temperature))
        return false;
    hg_text *request = &chat->request;
    hg_text_quote(request, "{\"model\":", session->operands[0]);
    if (max_tokens) hg_text_print(request, ",\"max_completion_tokens\":%lld", (long long)max_tokens);
    if (hgctl_flag_value(session, "seed")) hg_text_print(request, ",\"seed\":%lld", (long long)seed);
    if (temperature >= 0) hg_text_print(request, ",\"temperature\":%.17g", temperature);
    hg_text_print(request, ",\"stream\":%s,\"messages\":[", session->wants_json ? "false" : "true");
    const char *system = hgctl_flag_value(session, "system");
    if (system) add_message(chat, "system", system, strlen(system));
    return true;
}

static int hear(void *context, const char *json) {
    conversation *chat = context;
    json_t *event = json_loads(json, JSON_ALLOW_NUL, NULL);
    const json_t *choice = json_array_get(json_object_get(event, "choices"), 0);
    const char *piece = hgctl_string(json_object_get(choice, "delta"), "content");
    hg_text_add(&chat->answer, piece, strlen(piece));
    hgctl_print(piece);
    chat->is_cut_off |= strcmp(hgctl_string(choice, "finish_reason"), "length") == 0;
    json_decref(event);
    return fflush(stdout);
}

static bool ask(conversation *chat, const char *question, size_t bytes) {
    hgctl_session *session = chat->session;
    add_message(chat, "user", question, bytes);
    if (!hgctl_check(session, hg_text_status(&chat->request))) return false;
    chat->answer.bytes = 0;
    chat->is_cut_off = false;
    helmgemm_call *call = helmgemm_call_create(session->client, "POST", "/v1/chat/completions");
    helmgemm_call_add_bytes(call, chat->request.data, chat->request.bytes);
    helmgemm_call_add_bytes(call, "]}", 2);
    if (!session->wants_json) helmgemm_call_set_listener(call, hear, chat);
    bool is_done = hgctl_run(session, call);
    const char *body = helmgemm_call_body(call, &bytes);
    if (is_done && session->wants_json) is_done = hgctl_print_json(session, call, body, bytes);
    if (is_done && !session->wants_json) puts(chat->is_cut_off && isatty(STDOUT_FILENO) ? " [cut off]" : "");
    if (is_done) hgctl_print_cost(session, call);
    helmgemm_call_destroy(call);
    add_message(chat, "assistant", chat->answer.data, chat->answer.bytes);
    return is_done && hgctl_check(session, hg_text_status(&chat->answer));
}

static bool converse(conversation *chat) {
    char *line = NULL;
    size_t room = 0;
    bool goes_on = true;
    while (goes_on) {
        fputs("> ", stderr);
        const ssize_t length = getline(&line, &room, stdin);
        if (length < 0) break;
        size_t bytes = length;
        const char *question = hgctl_trim(line, &bytes);
        if (bytes) goes_on = ask(chat, question, bytes) && fflush(stdout) == 0;
    }
    if (goes_on) fputs("\n", stderr);
    free(line);
    return goes_on;
}

static bool add_word(hgctl_session *session, const char *word, hg_text *question) {
    size_t bytes = strlen(word);
    const bool is_input = strcmp(word, "-") == 0;
    if (is_input) {
        hg_text input = hgctl_text(session);
        if (!hgctl_read_file(session, word, &input)) return false;
        bytes = input.bytes;
        word = bytes ? hgctl_trim(input.data, &bytes) : "";
    }
    if (question->bytes) hg_text_print(question, "%s", is_input ? "\n\n" : " ");
    for (size_t i = 0; i < bytes; i++)
        if (word[i] != '\r' || i + 1 == bytes || word[i + 1] != '\n') hg_text_add(question, word + i, 1);
    return hgctl_check(session, hg_text_status(question));
}

bool hgctl_chat(hgctl_session *session) {
    conversation chat = {session, hgctl_text(session), .answer = hgctl_text(session)};
    if (!begin(&chat)) return false;
    const bool has_words = session->operand_count > 1;
    if (!has_words && isatty(STDIN_FILENO) && !session->wants_json) return converse(&chat);
    hg_text question = hgctl_text(session);
    if (!has_words && !add_word(session, "-", &question)) return false;
    for (size_t i = 1; i < session->operand_count; i++)
        if (!add_word(session, session->operands[i], &question)) return false;
    if (!question.bytes) return hgctl_fail(session, HGCTL_USAGE, "the question is empty");
    return ask(&chat, question.data, question.bytes);
}
