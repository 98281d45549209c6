#include "tests/support/checkpoint_text.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/checkpoint_writer.h"

static const char *const specials[] = {"<|endoftext|>", "<|im_start|>", "<|im_end|>"};

static const char chat_template[] =
    "{% if tools %}<|im_start|>system\nAnswer, or call one of these within <tool_call></tool_call>:\n"
    "{% for tool in tools %}{{ tool | tojson }}\n{% endfor %}<|im_end|>\n{% endif %}"
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content or '' }}"
    "{% for call in turn.tool_calls or [] %}<tool_call>\n"
    "{{ {'name': call.function.name, 'arguments': call.function.arguments} | tojson }}\n</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

void test_json_write(const char *folder, const char *name, json_t *document) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    if (json_dump_file(document, path, JSON_INDENT(1)) != 0) abort();
    json_decref(document);
}

void test_json_override(json_t *object, const char *members) {
    char *text = strdup(members);
    if (!text) abort();
    for (char *quote = text; (quote = strchr(quote, '\''));) *quote = '"';
    if (json_object_update_new(object, json_loads(text, 0, NULL)) != 0) abort();
    free(text);
}

/* A byte that does not print is spelt as a character from U+0100 on. */
static json_t *byte_vocabulary(void) {
    json_t *vocabulary = json_object();
    for (int byte = 0, spare = 0x100; byte < 256; byte++) {
        int point = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad) ? byte : spare++;
        char text[3] = {(char)(0xc0 | point >> 6), (char)(0x80 | (point & 0x3f))};
        json_object_set_new(vocabulary, point < 0x80 ? (char[2]){(char)point} : text, json_integer(byte));
    }
    return vocabulary;
}

static json_t *bpe_model(void) {
    static const char *const pairs[][2] = {{"Ġ", "t"}, {"h", "e"}, {"Ġt", "he"}, {"i", "n"}, {"Ġ", "a"},
                                           {"e", "r"}, {"o", "n"}, {"r", "e"},   {"Ġ", "s"}, {"in", "g"},
                                           {"l", "l"}, {"Ã", "©"}, {"â", "Ĥ"}}; /* é, and two thirds of € */
    _Static_assert(TEST_TURN_END + 1 + HG_COUNT(pairs) == TEST_VOCABULARY, "every id has a token");
    json_t *vocabulary = byte_vocabulary(), *merges = json_array();
    for (size_t i = 0; i < HG_COUNT(specials); i++)
        json_object_set_new(vocabulary, specials[i], json_integer(TEST_END_OF_TEXT + (int)i));
    for (size_t i = 0; i < HG_COUNT(pairs); i++) {
        char joined[16];
        snprintf(joined, sizeof joined, "%s%s", pairs[i][0], pairs[i][1]);
        json_object_set_new(vocabulary, joined, json_integer(TEST_TURN_END + 1 + (int)i));
        json_array_append_new(merges, json_pack("[ss]", pairs[i][0], pairs[i][1]));
    }
    return json_pack("{ss so so}", "type", "BPE", "vocab", vocabulary, "merges", merges);
}

static json_t *byte_level(void) {
    return json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false, "trim_offsets", true, "use_regex",
                     true);
}

static json_t *tokenizer(bool is_decoder, bool has_token_types) {
    json_t *added = json_array();
    for (size_t i = 0; i < HG_COUNT(specials); i++)
        json_array_append_new(added, json_pack("{si ss sb sb sb sb sb}", "id", TEST_END_OF_TEXT + (int)i, "content",
                                               specials[i], "single_word", false, "lstrip", false, "rstrip", false,
                                               "normalized", false, "special", true));
    json_t *wrapping =
        is_decoder ? byte_level()
                   : json_pack("{ss s[si] s[si]}", "type", has_token_types ? "BertProcessing" : "RobertaProcessing",
                               "cls", specials[1], TEST_TURN_START, "sep", specials[2], TEST_TURN_END);
    if (!is_decoder && !has_token_types)
        json_object_update_new(wrapping, json_pack("{sb sb}", "trim_offsets", true, "add_prefix_space", false));
    return json_pack("{ss so sn so so so so}", "version", "1.0", "added_tokens", added, "normalizer", "pre_tokenizer",
                     byte_level(), "post_processor", wrapping, "decoder", byte_level(), "model", bpe_model());
}

void test_checkpoint_write_text(const char *folder, bool is_decoder, bool has_token_types) {
    test_json_write(folder, "tokenizer.json", tokenizer(is_decoder, has_token_types));
    test_json_write(folder, "tokenizer_config.json",
                    json_pack("{ss ss ss ss*}", "tokenizer_class", "PreTrainedTokenizerFast", "eos_token", specials[2],
                              "pad_token", specials[0], "chat_template", is_decoder ? chat_template : NULL));
    if (is_decoder)
        test_json_write(
            folder, "generation_config.json",
            json_pack("{si s[ii]}", "bos_token_id", TEST_END_OF_TEXT, "eos_token_id", TEST_END_OF_TEXT, TEST_TURN_END));
}
