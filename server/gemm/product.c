#include "server/gemm/product.h"

#include "base/clock.h"
#include "gemm/cpu/device.h"

/* Tuned on an Ice Lake, where a 2048-cubed f32 call has one block, and a tile takes 10 ms. A card's are guesses. */
enum { CPU_BLOCK_BYTES = 16 << 20, CPU_DEPTH = 2048, CPU_THREAD_ROWS = 96, MOST_CPU_COLUMNS = 8192, CARD_SIDE = 4096 };
/* For fewer rows than this, packing b costs more than it saves. */
enum { FEWEST_PACKING_ROWS = 97, COLUMN_MULTIPLE = 64 };

typedef struct {
    int64_t rows, depth, columns;
} tile_size;

static hg_device *device_of(const hg_product *p, const hg_workbench *bench) {
    return bench->devices->devices[p->way.device];
}

static bool has_own_memory(const hg_device *device) { return !device->is_host && !device->only_layers; }

/* Of equal parts that are at most `most`. */
static int64_t even_part(int64_t whole, int64_t most) { return hg_divide_up(whole, hg_divide_up(whole, most)); }

/* The depth and the columns follow from b and the way alone, so a packed block serves any later call. */
static tile_size size_tiles(const hg_product *p, const hg_workbench *bench) {
    const int64_t k = hg_max(p->a.columns, 1), n = p->out.columns;
    if (has_own_memory(device_of(p, bench)))
        return (tile_size){CARD_SIDE, even_part(k, CARD_SIDE), even_part(n, CARD_SIDE)};
    tile_size size = {.depth = even_part(k, CPU_DEPTH)};
    const int64_t most_columns = CPU_BLOCK_BYTES / (int64_t)hg_type_bytes(p->way.type) / size.depth;
    size.columns = hg_min(n, hg_round_up(even_part(n, hg_min(most_columns, MOST_CPU_COLUMNS)), COLUMN_MULTIPLE));
    size.rows = (int64_t)CPU_THREAD_ROWS * hg_cpu_threads(bench->devices->devices[0]) *
                hg_max(1, CPU_DEPTH / hg_max(size.depth, size.columns));
    return size;
}

/* A device that checks its sums would take a client's rewriting for a fault of its own. */
static bool is_usable_in_place(const hg_product *p, const hg_workbench *bench, hg_matrix_view x) {
    const bool is_plain_cpu = p->way.device == 0 && !device_of(p, bench)->checks;
    return x.type == p->way.type && (!x.is_shared || is_plain_cpu);
}

/* Replaces `*x` with a dense copy in the way's type. */
static hg_status stage(const hg_product *p, hg_workbench *bench, hg_buffer_role role, hg_matrix_view *x,
                       hg_error *err) {
    const hg_matrix_view from = *x;
    HG_TRY(hg_workbench_matrix(bench, 0, role, p->way.type, from, x, err));
    return hg_workbench_scale(bench, *x, 1, from, NULL, err);
}

/* Replaces `*x` with one that has dense rows, where the device can reach it. */
static hg_status deliver(const hg_product *p, hg_workbench *bench, hg_buffer_role role, hg_matrix_view *x,
                         hg_error *err) {
    if (!has_own_memory(device_of(p, bench)))
        return x->column_stride == 1 && is_usable_in_place(p, bench, *x) ? HG_OK : stage(p, bench, role, x, err);
    if (x->column_stride != 1 || x->row_stride != x->columns || x->type != p->way.type)
        HG_TRY(stage(p, bench, role, x, err));
    const hg_matrix_view from = *x;
    HG_TRY(hg_workbench_matrix(bench, p->way.device, role, from.type, from, x, err));
    return hg_workbench_upload(bench, p->way.device, *x, from, err);
}

static bool packs_b(const hg_product *p, const hg_device *device) {
    if (p->b_name || device->only_layers) return true;
    return device->is_host && (p->way.precision != HG_PRECISION_F32 || p->out.rows >= FEWEST_PACKING_ROWS);
}

static hg_resident_key key_of_block(const hg_product *p) {
    const hg_gemm_way way = p->way;
    const uint64_t manner =
        way.device << 32 | way.precision << 24 | way.type << 16 | p->b.type << 8 | (p->b.column_stride == 1);
    hg_resident_key key = {.form = {HG_RESIDENT_PACKED_MATRIX, manner, p->b.rows, p->b.columns, p->depth, p->column}};
    memcpy(key.digest, p->b_name, sizeof key.digest);
    return key;
}

static hg_status pack_block(hg_product *p, hg_workbench *bench, hg_matrix_view block, hg_error *err) {
    const uint64_t start_ns = hg_now_ns();
    const hg_status status = hg_packed_block_create(device_of(p, bench), p->way.precision, block, &p->packed, err);
    /* No queue counts this time. */
    bench->busy_ns[0] += (hg_now_ns() - start_ns) * (p->way.device ? 1 : hg_cpu_threads(bench->devices->devices[0]));
    if (status != HG_OK || !p->b_name) return status;
    p->packed->base.key = key_of_block(p);
    hg_resident *kept =
        hg_residents_add(p->locker->residents, p->locker->tenant, p->locker->limit_bytes, &p->packed->base);
    p->is_packed_kept = kept != NULL;
    if (kept) p->packed = (hg_packed_block *)kept;
    return HG_OK;
}

static hg_status prepare_block(hg_product *p, hg_workbench *bench, tile_size size, hg_error *err) {
    if (p->b_name) {
        const hg_resident_key key = key_of_block(p);
        p->packed = (hg_packed_block *)hg_residents_find(p->locker->residents, p->locker->tenant, &key);
        p->is_packed_kept = p->packed != NULL;
        if (p->packed) return HG_OK;
    }
    /* Devices take b either way round, so it is copied as it lies. */
    const bool packs = packs_b(p, device_of(p, bench)), is_transposed = p->b.column_stride != 1;
    hg_matrix_view block = hg_view_block(p->b, p->depth, p->column, size.depth, size.columns);
    if (is_transposed) block = hg_view_transposed(block);
    if (!packs)
        HG_TRY(deliver(p, bench, HG_BUFFER_B, &block, err));
    else if (!is_usable_in_place(p, bench, block))
        HG_TRY(stage(p, bench, HG_BUFFER_B, &block, err));
    if (is_transposed) block = hg_view_transposed(block);
    if (packs) return pack_block(p, bench, block, err);
    p->b_block = block;
    return HG_OK;
}

void hg_product_fini(hg_product *product) {
    if (product->is_packed_kept)
        hg_resident_release(&product->packed->base);
    else if (product->packed)
        product->packed->base.destroy(&product->packed->base);
    product->packed = NULL, product->is_packed_kept = false;
    product->b_block = (hg_matrix_view){0};
}

static hg_operand gemm_operand(hg_matrix_view x) {
    return (hg_operand){x.data, x.type, {0, 0, x.row_stride, x.column_stride}};
}

static hg_status multiply(const hg_product *p, hg_workbench *bench, hg_matrix_view a, hg_matrix_view to,
                          hg_error *err) {
    const hg_packed *packed = p->packed ? p->packed->packed : NULL;
    hg_step step = {
        .kind = HG_STEP_GEMM,
        .precision = packed ? packed->precision : p->way.precision,
        .name = "a GEMM call",
        .in = {[HG_GEMM_A] = gemm_operand(a), [HG_GEMM_B] = gemm_operand(p->b_block)},
        .out = gemm_operand(to),
        .gemm =
            {.batch = {1, 1}, .m = a.rows, .n = to.columns, .k = a.columns, .groups = 1, .packed = packed, .alpha = 1},
    };
    if (!has_own_memory(device_of(p, bench))) return hg_workbench_run(bench, p->way.device, &step, err);
    hg_matrix_view on_card;
    HG_TRY(hg_workbench_matrix(bench, p->way.device, HG_BUFFER_PRODUCT, to.type, to, &on_card, err));
    step.out = gemm_operand(on_card);
    HG_TRY(hg_workbench_run(bench, p->way.device, &step, err));
    return hg_workbench_download(bench, p->way.device, to, on_card, err);
}

/* out = alpha * product + beta * c, or after the first block of k, + out. */
static hg_status add_product(const hg_product *p, hg_workbench *bench, hg_matrix_view product, hg_matrix_view out,
                             hg_error *err) {
    if (!p->depth && p->beta == 0) return hg_workbench_scale(bench, out, p->alpha, product, NULL, err);
    const hg_matrix_view earlier = p->depth ? out : hg_view_block(p->c, p->row, p->column, out.rows, out.columns);
    hg_matrix_view addend = earlier;
    if (p->depth || p->beta != 1) {
        HG_TRY(hg_workbench_matrix(bench, 0, HG_BUFFER_ADDEND, out.type, out, &addend, err));
        HG_TRY(hg_workbench_scale(bench, addend, p->depth ? 1 : p->beta, earlier, NULL, err));
    }
    return hg_workbench_scale(bench, out, p->alpha, product, &addend, err);
}

static hg_status compute_tile(const hg_product *p, hg_workbench *bench, tile_size size, hg_matrix_view out,
                              hg_error *err) {
    hg_matrix_view a = hg_view_block(p->a, p->row, p->depth, size.rows, size.depth), product;
    HG_TRY(deliver(p, bench, HG_BUFFER_A, &a, err));
    if (!p->depth && p->alpha == 1 && p->beta == 0 && !p->way.device && is_usable_in_place(p, bench, out))
        return multiply(p, bench, a, out, err);
    HG_TRY(hg_workbench_matrix(bench, 0, HG_BUFFER_PRODUCT, p->way.type, out, &product, err));
    HG_TRY(multiply(p, bench, a, product, err));
    return add_product(p, bench, product, out, err);
}

static hg_status scale_tile(const hg_product *p, hg_workbench *bench, hg_matrix_view out, hg_error *err) {
    double zero = 0;
    if (p->beta == 0)
        return hg_workbench_scale(bench, out, 1, (hg_matrix_view){(char *)&zero, .type = HG_F64}, NULL, err);
    return hg_workbench_scale(bench, out, p->beta, hg_view_block(p->c, p->row, p->column, out.rows, out.columns), NULL,
                              err);
}

hg_status hg_product_advance(hg_product *p, hg_workbench *bench, hg_error *err) {
    const tile_size size = size_tiles(p, bench);
    if (p->a.columns && !p->packed && !p->b_block.data) return prepare_block(p, bench, size, err);
    const hg_matrix_view out = hg_view_block(p->out, p->row, p->column, size.rows, size.columns);
    HG_TRY(p->a.columns ? compute_tile(p, bench, size, out, err) : scale_tile(p, bench, out, err));
    if ((p->row += size.rows) < p->out.rows) return HG_OK;
    hg_product_fini(p);
    p->row = 0;
    if ((p->depth += size.depth) < p->a.columns) return HG_OK;
    p->depth = 0;
    p->is_done = (p->column += size.columns) >= p->out.columns;
    return HG_OK;
}
