#include "policy/search/book.h"

#include <math.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/wire/json_file.h"
#include "models/weight_file.h"

enum { CHUNK_BYTES = 1 << 16 };

static hg_status hash_weights(EVP_MD_CTX *hash, const hg_model *model, hg_error *err) {
    char chunk[CHUNK_BYTES];
    for (const hg_weight_file *file = hg_model_files(model); file; file = hg_weight_file_next(file)) {
        for (uint64_t at = 0, end = hg_weight_file_bytes(file); at < end; at += CHUNK_BYTES) {
            const size_t bytes = hg_min(end - at, CHUNK_BYTES);
            HG_TRY(hg_weight_file_read(file, at, bytes, chunk, err));
            EVP_DigestUpdate(hash, chunk, bytes);
        }
    }
    return HG_OK;
}

static int hash_text(const char *text, size_t bytes, void *hash) { return !EVP_DigestUpdate(hash, text, bytes); }

/* By what it says, not how it is laid out. An ONNX file runs even if the one beside it is broken. */
static hg_status hash_config(EVP_MD_CTX *hash, const char *folder, hg_error *err) {
    json_t *config = NULL;
    const hg_status status = hg_json_file_load(folder, "config.json", &config, err);
    const bool has_failed =
        config && json_dump_callback(config, hash_text, hash, JSON_SORT_KEYS | JSON_ENCODE_ANY) != 0;
    json_decref(config);
    return has_failed || status == HG_NO_MEMORY ? hg_fail(err, HG_NO_MEMORY, "out of memory for config.json") : HG_OK;
}

void hg_book_key_fill_hardware(hg_book_key *key, const hg_device_list *devices) {
    char *end = key->hardware.text;
    for (size_t i = 0; i < devices->count; i++) end = stpcpy(stpcpy(end, devices->devices[i]->description), " | ");
    snprintf(end, key->hardware.text + sizeof key->hardware - end, "numerics %d", HG_NUMERICS_VERSION);
}

hg_status hg_book_key_fill(hg_book_key *key, const hg_model *model, const char *folder, const hg_device_list *devices,
                           hg_error *err) {
    hg_book_key_fill_hardware(key, devices);
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    hg_status status = hash && EVP_DigestInit(hash, EVP_sha256())
                           ? hash_weights(hash, model, err)
                           : hg_fail(err, HG_NO_MEMORY, "out of memory for a hash");
    if (status == HG_OK) status = hash_config(hash, folder, err);
    if (status == HG_OK) EVP_DigestFinal(hash, key->model.bytes, NULL);
    EVP_MD_CTX_free(hash);
    return status;
}

const hg_verified_plan *hg_book_choose(const hg_book *book, hg_budget budget) {
    const hg_book_key *key = &book->key;
    const hg_verified_plan *best = NULL;
    double least =
        hg_book_allows(book, book->exact_cost) ? hg_objective_of(key->objective, book->exact_cost) : INFINITY;
    for (const hg_verified_plan *each = book->plans; each < book->plans + book->plan_count; each++) {
        if (budget.level == HG_BUDGET_EXACT || !(each->bound <= hg_budget_limit(budget, key->measure)) ||
            !hg_book_allows(book, each->cost) || hg_objective_of(key->objective, each->cost) >= least)
            continue;
        best = each;
        least = hg_objective_of(key->objective, each->cost);
    }
    return best;
}

const hg_verdict *hg_book_verdict(const hg_book *book, hg_budget budget) {
    for (const hg_verdict *each = book->verdicts; each < book->verdicts + book->verdict_count; each++)
        if (hg_budget_limit(each->budget, book->key.measure) == hg_budget_limit(budget, book->key.measure)) return each;
    return NULL;
}

const hg_alternative *hg_book_alternative(const hg_book *book, hg_phase phase, size_t layer, hg_placement placement) {
    for (size_t i = 0; i < book->alternative_count; i++) {
        const hg_alternative *each = &book->alternatives[i];
        if (each->layer == layer && each->phase == phase && each->placement.device == placement.device &&
            each->placement.precision == placement.precision)
            return each;
    }
    return NULL;
}

void hg_book_fini(hg_book *book) { hg_arena_fini(&book->arena); }
