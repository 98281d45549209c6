/* Lets tests/interop/test_tokenizers.py use the library. Usage: tokenizer_driver TOKENIZER_JSON <JOBS
 *
 * A job is a `job`, then its text, its pair and its ids. Each is answered by four blocks, each led by its length in
 * bytes: the ids and the type ids of the text, and the job's ids decoded with special tokens and without them. */
#include <stdio.h>

#include "models/text/tokenizer/tokenizer.h"

typedef struct {
    uint32_t text_bytes, pair_bytes, id_count;
    uint32_t has_pair, omits_template, ignores_special, truncate_to, truncates_start;
} job;

static hg_status write_block(const void *data, uint32_t bytes, hg_error *err) {
    const bool is_written = fwrite(&bytes, sizeof bytes, 1, stdout) && (!bytes || fwrite(data, bytes, 1, stdout));
    return is_written ? HG_OK : hg_fail(err, HG_IO, "cannot write");
}

static hg_status run_job(const hg_tokenizer *tokenizer, const job *asked, hg_arena *arena, hg_error *err) {
    const size_t text_bytes = (size_t)asked->text_bytes + asked->pair_bytes;
    char *text = hg_arena_bytes(arena, text_bytes, err);
    int32_t *ids = hg_arena_array(arena, asked->id_count, sizeof *ids, err);
    if (!text || !ids) return HG_NO_MEMORY;
    if (fread(text, 1, text_bytes, stdin) != text_bytes ||
        fread(ids, sizeof *ids, asked->id_count, stdin) != asked->id_count)
        return hg_fail(err, HG_IO, "a job is cut short");
    const hg_encode_request request = {.text = {text, asked->text_bytes},
                                       .pair = {asked->has_pair ? text + asked->text_bytes : NULL, asked->pair_bytes},
                                       .omits_template = asked->omits_template,
                                       .ignores_special = asked->ignores_special,
                                       .truncate_to = asked->truncate_to,
                                       .truncates_start = asked->truncates_start};
    hg_encoding encoding;
    HG_TRY(hg_tokenizer_encode(tokenizer, &request, arena, &encoding, err));
    HG_TRY(write_block(encoding.ids, encoding.count * sizeof *encoding.ids, err));
    HG_TRY(write_block(encoding.type_ids, encoding.count, err));
    for (int skips_special = 0; skips_special < 2; skips_special++) {
        hg_text decoded = {.arena = arena, .err = err};
        HG_TRY(hg_tokenizer_decode(tokenizer, ids, asked->id_count, skips_special, &decoded));
        HG_TRY(write_block(decoded.data, decoded.bytes, err));
    }
    return HG_OK;
}

int main(int count, char **words) {
    hg_error err = {"usage: tokenizer_driver TOKENIZER_JSON <JOBS"};
    hg_tokenizer *tokenizer = NULL;
    hg_status status = count == 2 ? hg_tokenizer_load(words[1], NULL, &tokenizer, &err) : HG_INVALID;
    for (job asked; status == HG_OK && fread(&asked, sizeof asked, 1, stdin);) {
        hg_arena arena = {0};
        status = run_job(tokenizer, &asked, &arena, &err);
        hg_arena_fini(&arena);
    }
    hg_tokenizer_destroy(tokenizer);
    return status != HG_OK && fprintf(stderr, "%s\n", err.text);
}
