/* A checked GEMM step, and what follows a mismatch: the weights are mended, the step runs again, and if its kernel is
 * still wrong, scalar loops do its work.
 *
 * A step's sums have the same bits in every run. So two runs that disagree prove a fault, as does a damaged weight,
 * whereas operands that merely round badly give the same doubtful sums twice. */
#include "base/clock.h"
#include "gemm/check/record.h"
#include "gemm/cpu/f64/gemm.h"
#include "gemm/cpu/gemm/check/checksums.h"
#include "gemm/cpu/gemm/check/product.h"
#include "gemm/cpu/gemm/gemm.h"
#include "gemm/cpu/gemm/given/layer.h"
#include "gemm/reference.h"

typedef struct {
    const hg_cpu *cpu;
    const hg_packed_layer *layer; /* NULL if the step is checked from its output */
    const hg_gemm_routines *routines;
    hg_step step; /* a product of run-time operands lacks the activation */
    void *state;
} checked_step;

static bool is_f64(const hg_step *step) { return step->out.type == HG_F64; }

static bool is_given(const hg_step *step) { return hg_packed_is_given_layer(step->gemm.packed); }

static const hg_cpu_executor *unchecked(const hg_step *step) {
    return is_given(step) ? &hg_cpu_given_gemm : is_f64(step) ? &hg_cpu_f64_gemm : &hg_cpu_gemm;
}

static bool supports(const hg_cpu *cpu, const hg_step *step) { return unchecked(step)->supports(cpu, step); }

static size_t scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    return hg_max(unchecked(step)->scratch_bytes(cpu, step), step->gemm.packed ? 0 : hg_product_check_bytes(step));
}

static hg_status prepare(const hg_cpu *cpu, const hg_step *step, hg_arena *arena, void **state, hg_error *err) {
    const hg_kernel *kernel;
    HG_TRY(hg_kernel_find(cpu, HG_PRECISION_F32, &kernel, err));
    checked_step *self = *state = hg_arena_array(arena, 1, sizeof *self, err);
    if (!self) return HG_NO_MEMORY;
    *self = (checked_step){cpu, is_f64(step) || is_given(step) ? NULL : (const hg_packed_layer *)step->gemm.packed,
                           kernel->routines, *step, NULL};
    if (!self->layer && !is_given(step)) self->step.gemm.activation = HG_FN_IDENTITY;
    return unchecked(step)->prepare(cpu, &self->step, arena, &self->state, err);
}

static hg_row_verdict attempt(const checked_step *self, bool is_spare) {
    const hg_cpu *cpu = self->cpu;
    const hg_step *step = &self->step;
    if (self->layer) return hg_gemm_attempt(cpu, step, self->state, is_spare);
    if (is_given(step)) return hg_given_attempt(cpu, step, is_spare);
    hg_error unused;
    hg_status status = HG_OK;
    if (!is_spare)
        status = unchecked(step)->run(cpu, step, self->state, &unused);
    else if (step->gemm.packed)
        hg_f64_run_spare(cpu, step);
    else
        status = hg_reference_run(step, NULL, &unused);
    if (status != HG_OK) return HG_VERDICT_WRONG;
    return hg_product_check(step, step->gemm.packed ? hg_f64_checksums(cpu, &step->gemm) : NULL, self->routines,
                            cpu->pool);
}

static hg_damage mend(const checked_step *self) {
    if (is_given(&self->step)) return hg_given_mend(self->step.gemm.packed);
    if (!self->layer && self->step.gemm.packed) return hg_f64_mend(self->cpu, &self->step.gemm);
    hg_damage worst = HG_BYTES_INTACT;
    for (const hg_packed_layer *layer = self->layer; layer; layer = layer->values)
        worst = (hg_damage)hg_max(worst, hg_checksums_mend(layer));
    return worst;
}

static hg_status note_fault(const checked_step *self, hg_status status, const char *what, hg_error *err) {
    hg_error_set(err, "%.200s: %s", self->step.name, what);
    hg_checks_note_fault(self->cpu->checks, err->text, hg_now_ns());
    return status;
}

static hg_status recover(const checked_step *self, hg_row_verdict first, hg_error *err) {
    const hg_damage damage = mend(self);
    if (damage == HG_BYTES_LOST)
        return note_fault(self, HG_DEVICE, "its weights are damaged beyond mending; load the model again", err);
    const hg_row_verdict again = attempt(self, false);
    if (again != HG_VERDICT_WRONG) {
        if (damage == HG_BYTES_MENDED) return note_fault(self, HG_OK, "its weights were damaged, and are mended", err);
        if (again != first) return note_fault(self, HG_OK, "its sums were wrong, and right when run again", err);
        self->cpu->checks->doubts++;
        return HG_OK;
    }
    if (attempt(self, true) != HG_VERDICT_WRONG)
        return note_fault(self, HG_OK, "its kernel's sums were wrong, so scalar loops did its work", err);
    return note_fault(self, HG_DEVICE, "its sums are wrong however they are computed", err);
}

static hg_status run(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    const checked_step *self = state;
    cpu->checks->steps++;
    const hg_row_verdict verdict = attempt(self, false);
    if (verdict != HG_VERDICT_RIGHT) HG_TRY(recover(self, verdict, err));
    if (verdict != HG_VERDICT_RIGHT && step->out.data == step->in[HG_GEMM_RESIDUAL].data)
        return hg_checks_ask_again(step->name, err);
    if (step->gemm.activation != self->step.gemm.activation) hg_product_activate(step, self->routines, cpu->pool);
    return HG_OK;
}

const hg_cpu_executor hg_cpu_checked_gemm = {supports, scratch_bytes, prepare, run};
