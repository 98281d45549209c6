/* From files of text to samples, which are spread over a file and never overlap. */
#include <errno.h>
#include <iconv.h>

#include "models/text/chat/chat.h"
#include "models/text/tokenizer/characters.h"
#include "policy/samples/parts.h"

enum {
    MOST_FILE_BYTES = 4 << 20, /* of a longer file, the rest is not read */
    MOST_TEXT_BYTES = 16 << 10,
    PASSAGE_BYTES = HG_PASSAGE_TOKENS * 5,
    MOST_ENCODER_TOKENS = 256,
    LEAST_DECODER_TOKENS = 4,
};

static hg_status from_utf16(hg_span *text, hg_arena *arena, hg_error *err) {
    size_t left = text->bytes, room = 2 * left;
    char *from = (char *)text->data, *start = hg_arena_bytes(arena, room, err), *to = start;
    if (!start) return HG_NO_MEMORY;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1) return hg_fail(err, HG_UNSUPPORTED, "UTF-16 cannot be read here");
    const bool is_read = iconv(converter, &from, &left, &to, &room) != (size_t)-1 || errno == EINVAL;
    iconv_close(converter);
    *text = (hg_span){start, to - start};
    return is_read ? HG_OK : hg_fail(err, HG_INVALID, "it is not valid UTF-16");
}

/* Leaves out a character that would be cut in two. */
static hg_span at_most(hg_span text, size_t bytes) {
    if (text.bytes <= bytes) return text;
    while (bytes && hg_byte_continues(text.data[bytes])) bytes--;
    return hg_span_cut(text, 0, bytes);
}

/* As UTF-8, with no byte order mark, and with \n to end each line. */
static hg_status read_plain(hg_byte_source file, hg_arena *arena, hg_span *out, hg_error *err) {
    const size_t bytes = hg_min(file.bytes, MOST_FILE_BYTES + 2);
    char *data = hg_arena_bytes(arena, bytes, err);
    if (!data) return HG_NO_MEMORY;
    HG_TRY(hg_byte_source_read(file, 0, bytes, data, err));
    hg_span text = {data, bytes};
    if (hg_span_starts(text, hg_span_of("\xff\xfe")) || hg_span_starts(text, hg_span_of("\xfe\xff")))
        HG_TRY(from_utf16(&text, arena, err));
    if (hg_span_starts(text, hg_span_of("\xef\xbb\xbf"))) text = hg_span_from(text, 3);
    text = at_most(text, MOST_FILE_BYTES);
    HG_TRY(hg_span_check(text, err));
    if (memchr(text.data, '\0', text.bytes)) return hg_fail(err, HG_INVALID, "it is not text");
    char *end = (char *)text.data;
    for (size_t at = 0; at < text.bytes; at++) {
        const bool is_return = text.data[at] == '\r';
        if (is_return && at + 1 < text.bytes && text.data[at + 1] == '\n') continue;
        *end++ = is_return ? '\n' : text.data[at];
    }
    *out = hg_span_cut(text, 0, end - text.data);
    return HG_OK;
}

static hg_span trimmed(hg_span text) {
    text = hg_span_from(text, hg_span_skip_space(text, 0));
    return hg_span_cut(text, 0, hg_span_skip_space_back(text, text.bytes));
}

hg_status hg_intake_passage(hg_intake *intake, hg_span text, hg_span pair, hg_error *err) {
    const hg_text_model *model = intake->subject->text;
    const hg_encode_request request = {at_most(text, MOST_TEXT_BYTES), at_most(pair, MOST_TEXT_BYTES),
                                       .truncate_to = hg_min(model->context_tokens, MOST_ENCODER_TOKENS)};
    hg_encoding ids;
    HG_TRY(hg_tokenizer_encode(model->tokenizer, &request, &intake->scratch, &ids, err));
    hg_sample *sample;
    HG_TRY(
        hg_sample_from_passage(intake->subject, &(hg_passage){ids.ids, ids.type_ids, ids.count, NULL}, &sample, err));
    hg_intake_add(intake, sample);
    return HG_OK;
}

/* The first half stands for a prompt, and the second for what the model went on to write. */
static hg_status take_tokens(hg_intake *intake, hg_encoding ids, hg_error *err) {
    const size_t count = hg_min(ids.count, intake->subject->text->context_tokens), half = count / 2;
    if (count < LEAST_DECODER_TOKENS) return HG_OK;
    hg_sample *sample;
    HG_TRY(hg_sample_from_generation(intake->subject, ids.ids, half, ids.ids + half, count - half, &sample, err));
    hg_intake_add(intake, sample);
    return HG_OK;
}

static hg_status take_prose(hg_intake *intake, hg_span text, hg_error *err) {
    const hg_encode_request request = {at_most(text, MOST_TEXT_BYTES), .truncate_to = HG_PASSAGE_TOKENS};
    hg_encoding ids;
    HG_TRY(hg_tokenizer_encode(intake->subject->text->tokenizer, &request, &intake->scratch, &ids, err));
    return take_tokens(intake, ids, err);
}

hg_status hg_encode_messages(const hg_text_model *text, const json_t *messages, hg_arena *arena, hg_encoding *out,
                             hg_error *err) {
    if (!text->chat) return hg_fail(err, HG_UNSUPPORTED, "the model has no chat template");
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    const char *role = json_string_value(json_object_get(last, "role"));
    const hg_chat_request request = {messages, .omits_generation_prompt = role && strcmp(role, "assistant") == 0};
    hg_chat_prompt prompt;
    HG_TRY(hg_chat_render(text->chat, &request, arena, &prompt, err));
    const hg_encode_request encoding = {at_most(prompt.text, MOST_TEXT_BYTES), .omits_template = true,
                                        .truncate_to = (size_t)2 * HG_PASSAGE_TOKENS};
    return hg_tokenizer_encode(text->tokenizer, &encoding, arena, out, err);
}

static hg_span first_text(const json_t *object, const char *const *keys) {
    const json_t *found = object;
    for (; *keys && !json_is_string(found); keys++) found = json_object_get(object, *keys);
    return (hg_span){json_string_value(found), json_string_length(found)};
}

static hg_status take_record(hg_intake *intake, const json_t *record, hg_error *err) {
    static const char *const texts[] = {"query", "text", "prompt", "input", "content", NULL};
    static const char *const pairs[] = {"document", "text_pair", NULL};
    const hg_text_model *model = intake->subject->text;
    const json_t *messages = json_object_get(record, "messages");
    if (messages && model->kind == HG_SEQUENCES_DECODER) {
        hg_encoding ids;
        HG_TRY(hg_encode_messages(model, messages, &intake->scratch, &ids, err));
        return take_tokens(intake, ids, err);
    }
    const hg_span text = first_text(record, texts);
    if (!text.data) return hg_fail(err, HG_INVALID, "it has no \"text\", \"prompt\", \"input\" or \"query\"");
    if (model->kind == HG_SEQUENCES_DECODER) return take_prose(intake, text, err);
    const bool takes_pair = model->kind == HG_SEQUENCES_CLASSIFIER && json_is_object(record);
    return hg_intake_passage(intake, text, takes_pair ? first_text(record, pairs) : (hg_span){0}, err);
}

static hg_status take_line(hg_intake *intake, hg_span line, bool is_json, hg_error *err) {
    if (is_json) {
        json_error_t fault;
        json_t *record = json_loadb(line.data, line.bytes, JSON_DECODE_ANY, &fault);
        const hg_status status =
            record ? take_record(intake, record, err) : hg_fail(err, HG_INVALID, "it is not JSON: %s", fault.text);
        json_decref(record);
        return status;
    }
    const char *tab = intake->subject->text->kind == HG_SEQUENCES_CLASSIFIER ? memchr(line.data, '\t', line.bytes) : 0;
    if (!tab) return hg_intake_passage(intake, line, (hg_span){0}, err);
    return hg_intake_passage(intake, hg_span_cut(line, 0, tab - line.data), hg_span_from(line, tab + 1 - line.data),
                             err);
}

/* Takes the next line that is not blank off `rest`. It is empty at the end. */
static hg_span next_line(hg_span *rest) {
    *rest = hg_span_from(*rest, hg_span_skip_space(*rest, 0));
    const char *end = memchr(rest->data, '\n', rest->bytes);
    const hg_span line = hg_span_cut(*rest, 0, end ? (size_t)(end - rest->data) : rest->bytes);
    *rest = hg_span_from(*rest, line.bytes);
    return trimmed(line);
}

/* A line that is of no use costs only itself. */
static hg_status take_lines(hg_intake *intake, hg_span text, bool is_json, hg_error *err) {
    size_t count = 0, tried = 0;
    for (hg_span rest = text; next_line(&rest).bytes;) count++;
    hg_status status = HG_OK;
    for (size_t index = 0; index < count && hg_intake_wants_more(intake) && status != HG_NO_MEMORY; index++) {
        const hg_span line = next_line(&text);
        if (index < tried * count / intake->wanted) continue;
        tried++;
        status = take_line(intake, line, is_json, err);
    }
    return status == HG_OK ? HG_OK : hg_context(err, status, "a line");
}

/* The start of a line if one is near, or else of a word, or else of a character. */
static size_t boundary_from(hg_span text, size_t at) {
    const size_t near = hg_min(text.bytes - at, PASSAGE_BYTES / 4);
    const char *gap = memchr(text.data + at, '\n', near);
    if (!gap) gap = memchr(text.data + at, ' ', near);
    if (gap) return gap - text.data;
    while (at < text.bytes && hg_byte_continues(text.data[at])) at++;
    return at;
}

static hg_status take_passages(hg_intake *intake, hg_span text, hg_error *err) {
    const size_t count = hg_max(hg_min(text.bytes / PASSAGE_BYTES, intake->wanted), 1);
    for (size_t index = 1, start = 0; index <= count; index++) {
        const size_t end = boundary_from(text, index * text.bytes / count);
        HG_TRY(take_prose(intake, trimmed(hg_span_cut(text, start, end)), err));
        start = end;
    }
    return HG_OK;
}

hg_status hg_intake_text(hg_intake *intake, hg_byte_source file, bool is_json, hg_error *err) {
    hg_span text;
    HG_TRY(read_plain(file, &intake->scratch, &text, err));
    if (is_json || intake->subject->text->kind != HG_SEQUENCES_DECODER) return take_lines(intake, text, is_json, err);
    return take_passages(intake, trimmed(text), err);
}
