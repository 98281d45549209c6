#include "server/gemm/keeping.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

/* A piece is hashed while it is still in the cache. */
enum { PIECE_BYTES = 256 << 10, PIECES_AT_ONCE = 4 };

hg_kept_matrix *hg_kept_matrix_find(const hg_locker *locker, const uint8_t name[HG_DIGEST_BYTES]) {
    hg_resident_key key = {.form = {HG_RESIDENT_MATRIX}};
    memcpy(key.digest, name, sizeof key.digest);
    return (hg_kept_matrix *)hg_residents_find(locker->residents, locker->tenant, &key);
}

static void destroy_matrix(hg_resident *resident) {
    hg_kept_matrix *matrix = (hg_kept_matrix *)resident;
    if (matrix->data) matrix->cpu->ops->release(matrix->cpu, matrix->data, resident->bytes);
    free(matrix);
}

static bool begin_keeping(hg_keeper *keeper, hg_device *cpu, size_t bytes) {
    keeper->hash = EVP_MD_CTX_new();
    keeper->copy = malloc(sizeof *keeper->copy);
    if (!keeper->copy) return false;
    *keeper->copy = (hg_kept_matrix){{{.form = {HG_RESIDENT_MATRIX}}, bytes, .destroy = destroy_matrix}, cpu, NULL};
    return keeper->hash && EVP_DigestInit_ex(keeper->hash, EVP_sha256(), NULL) &&
           cpu->ops->allocate(cpu, bytes, (void **)&keeper->copy->data, &(hg_error){""}) == HG_OK;
}

static bool take_piece(hg_keeper *keeper, hg_matrix_view stored) {
    const int64_t element_bytes = (int64_t)hg_type_bytes(stored.type), row_bytes = stored.columns * element_bytes;
    const int64_t first = (int64_t)keeper->done_bytes,
                  end = hg_min(first + PIECE_BYTES, (int64_t)keeper->copy->base.bytes);
    for (int64_t at = first, bytes; at < end; at += bytes) {
        bytes = hg_min(row_bytes - at % row_bytes, end - at);
        memcpy(keeper->copy->data + at,
               stored.data + at / row_bytes * stored.row_stride * element_bytes + at % row_bytes, bytes);
    }
    keeper->done_bytes = end;
    return EVP_DigestUpdate(keeper->hash, keeper->copy->data + first, end - first);
}

bool hg_keeper_advance(hg_keeper *keeper, const hg_locker *locker, hg_device *cpu, hg_matrix_view stored,
                       hg_kept_matrix **out) {
    const size_t bytes = hg_view_bytes(stored);
    *out = NULL;
    bool is_sound = keeper->copy || (bytes <= locker->limit_bytes && begin_keeping(keeper, cpu, bytes));
    for (int i = 0; i < PIECES_AT_ONCE && is_sound && keeper->done_bytes < bytes; i++)
        is_sound = take_piece(keeper, stored);
    if (is_sound && keeper->done_bytes < bytes) return false;
    if (is_sound && EVP_DigestFinal_ex(keeper->hash, keeper->copy->base.key.digest, NULL))
        *out = (hg_kept_matrix *)hg_residents_add(locker->residents, locker->tenant, locker->limit_bytes,
                                                  &keeper->copy->base);
    if (*out) keeper->copy = NULL;
    hg_keeper_fini(keeper);
    return true;
}

void hg_keeper_fini(hg_keeper *keeper) {
    if (keeper->copy) destroy_matrix(&keeper->copy->base);
    EVP_MD_CTX_free(keeper->hash);
    *keeper = (hg_keeper){0};
}

static void destroy_block(hg_resident *resident) {
    hg_packed_block *block = (hg_packed_block *)resident;
    block->device->ops->release_packed(block->device, block->packed);
    free(block);
}

hg_status hg_packed_block_create(hg_device *device, hg_precision precision, hg_matrix_view b, hg_packed_block **out,
                                 hg_error *err) {
    const hg_weights weights = {.data = b.data,
                                .type = b.type,
                                .groups = 1,
                                .outputs = b.columns,
                                .channels = b.rows,
                                .output_stride = b.column_stride,
                                .channel_stride = b.row_stride,
                                .kernel = {1, 1},
                                .stride = {1, 1},
                                .dilation = {1, 1}};
    hg_packed *packed;
    HG_TRY(device->ops->pack(device, &weights, precision, &packed, err));
    *out = malloc(sizeof **out);
    if (!*out) {
        device->ops->release_packed(device, packed);
        return hg_fail(err, HG_NO_MEMORY, "no memory for a packed operand");
    }
    **out = (hg_packed_block){{.bytes = packed->bytes, .destroy = destroy_block}, device, packed};
    return HG_OK;
}
