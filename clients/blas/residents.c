#include "clients/blas/residents.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/mix.h"

enum { LEAST_BYTES = 64 << 10, SAMPLE_COUNT = 64, SAMPLE_BYTES = 4, REST_COUNT = 16 };

static uint64_t hash_samples(const hg_blas_runs *runs, uint64_t seed) {
    const size_t bytes = runs->count * runs->bytes;
    uint64_t hash = hg_mix_bits(seed + bytes);
    for (uint64_t i = 1; i <= SAMPLE_COUNT; i++) {
        const size_t at = hg_mix_bits(i * HG_MIX_STEP) % (bytes / SAMPLE_BYTES) * SAMPLE_BYTES;
        uint32_t sample;
        memcpy(&sample, runs->data + at / runs->bytes * runs->stride_bytes + at % runs->bytes, sizeof sample);
        hash = hg_mix_bits(hash + sample + HG_MIX_STEP);
    }
    return hash | UINT64_C(1) << 63;
}

static void hash_content(const hg_blas_runs *runs, uint64_t seed, uint64_t out[2]) {
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset_withSeed(&state, seed);
    for (size_t i = 0; i < runs->count; i++)
        XXH3_128bits_update(&state, runs->data + i * runs->stride_bytes, runs->bytes);
    const XXH128_hash_t hash = XXH3_128bits_digest(&state);
    out[0] = hash.low64;
    out[1] = hash.high64;
}

/* The entry for those samples, or else the one that should make way for them. */
static hg_blas_resident *find_entry(hg_blas_residents *residents, uint64_t samples) {
    hg_blas_resident *set = residents->sets[samples % HG_BLAS_RESIDENT_SETS], *oldest = set;
    for (hg_blas_resident *each = set; each < set + HG_BLAS_RESIDENT_WAYS; each++) {
        if (each->identity.samples == samples) return each;
        if (each->seen_at < oldest->seen_at) oldest = each;
    }
    return oldest;
}

/* True if it may be a repeat that the server would keep. */
static bool sight(hg_blas_residents *residents, uint64_t samples) {
    pthread_mutex_lock(residents->lock);
    hg_blas_resident *entry = find_entry(residents, samples);
    const bool is_known = entry->identity.samples == samples, is_resting = is_known && entry->rest_count > 0;
    if (!is_known) *entry = (hg_blas_resident){.identity.samples = samples, .rest_count = residents->first_rest_count};
    entry->seen_at = ++residents->sightings;
    entry->rest_count -= is_resting;
    pthread_mutex_unlock(residents->lock);
    return is_known && !is_resting;
}

static bool holds(const hg_blas_resident *entry, const hg_blas_identity *identity) {
    return entry->has_content && memcmp(&entry->identity, identity, sizeof *identity) == 0;
}

hg_blas_identity hg_blas_residents_choose(hg_blas_residents *residents, const hg_blas_runs *runs,
                                          hg_gemm_operand *operand) {
    hg_blas_identity identity = {0};
    operand->source = HG_GEMM_SENT;
    if (runs->count * runs->bytes < LEAST_BYTES) return identity;
    identity.samples = hash_samples(runs, residents->seed);
    if (!sight(residents, identity.samples)) return identity;
    hash_content(runs, residents->seed, identity.content);

    pthread_mutex_lock(residents->lock);
    hg_blas_resident *entry = find_entry(residents, identity.samples);
    if (holds(entry, &identity)) {
        operand->source = entry->has_name ? HG_GEMM_NAMED : HG_GEMM_KEEP;
        memcpy(operand->name, entry->name, sizeof operand->name);
    } else {
        /* One that has changed between its samples must repeat in full before it is kept again. */
        if (!entry->has_content) operand->source = HG_GEMM_KEEP;
        *entry = (hg_blas_resident){.identity = identity, .seen_at = residents->sightings, .has_content = true};
    }
    pthread_mutex_unlock(residents->lock);
    return identity;
}

void hg_blas_residents_note(hg_blas_residents *residents, const hg_blas_identity *identity, const uint8_t *name) {
    pthread_mutex_lock(residents->lock);
    hg_blas_resident *entry = find_entry(residents, identity->samples);
    if (holds(entry, identity)) {
        entry->has_name = name;
        entry->rest_count = name ? 0 : REST_COUNT;
        if (name) memcpy(entry->name, name, sizeof entry->name);
    }
    pthread_mutex_unlock(residents->lock);
}
