/* What each layer loses in each format, from runs of the exact model with only some layers lowered. There is seldom
 * time for a run for each, so a format's layers start as one group, and the group where knowing more is worth most is
 * split next. Layers of one role tend to be alike, so they stay together longest. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "policy/search/parts.h"

enum { SPLIT_WHOLLY_FROM = 4, MOST_PROBE_SAMPLES = 16, LEAST_PROBES = 8, NEGLIGIBLE_PARTS = 32 };
static const double probe_share = 0.4; /* of the search's time */

typedef struct {
    hg_format *format;
    size_t *layers;
    size_t count;
    double error;
} group;

typedef struct {
    hg_searcher *searcher;
    group *groups;
    size_t count, sample_count, probe_count;
    double finest, widest;
} prober;

/* Placements on a device that run in the same precision are measured as one of them: that precision, if a plan can ask
 * for it, and otherwise the first. */
static hg_precision measured_as(const hg_searcher *self, hg_phase phase, size_t layer, hg_placement placement) {
    const hg_precision runs_in = hg_costs_layer(self->costs, phase, layer, placement)->runs_in;
    for (int each = -1; each < (int)placement.precision; each++) {
        const hg_placement other = {placement.device, each < 0 ? runs_in : (hg_precision)each};
        const hg_layer_cost *cost = hg_costs_layer(self->costs, phase, layer, other);
        if (cost->is_possible && cost->runs_in == runs_in &&
            hg_device_has(self->request->devices->devices[other.device], other.precision))
            return other.precision;
    }
    return placement.precision;
}

void hg_searcher_name_precisions(const hg_searcher *self, hg_plan *plan) {
    for (size_t layer = 0; layer < self->layer_count; layer++) {
        /* A phase that does not run the layer says nothing of it. */
        hg_placement *first = &plan->layers[layer], *decode = plan->decode_layers ? &plan->decode_layers[layer] : first;
        const bool prefills = hg_costs_layer(self->costs, HG_PHASE_PREFILL, layer, *first)->is_used;
        const bool decodes = hg_costs_layer(self->costs, HG_PHASE_DECODE, layer, *decode)->is_used;
        const hg_precision prefill_as = measured_as(self, HG_PHASE_PREFILL, layer, *first);
        const hg_precision decode_as = measured_as(self, HG_PHASE_DECODE, layer, *decode);
        if (first == decode && prefills && decodes && prefill_as != decode_as) continue;
        first->precision = prefills ? prefill_as : first == decode ? decode_as : first->precision;
        if (decodes) decode->precision = decode_as;
    }
}

static bool is_a_choice(const hg_searcher *self, hg_phase phase, size_t layer, hg_placement placement) {
    const hg_layer_cost *cost = hg_costs_layer(self->costs, phase, layer, placement);
    return cost->is_possible && cost->is_used && measured_as(self, phase, layer, placement) == placement.precision;
}

/* What the layer saves against f32 on the same device, or where the exact plan has it, in energy or else in time. */
static hg_cost saving_of(const hg_searcher *self, size_t layer, hg_placement placement) {
    hg_cost saving = {0};
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) {
        const hg_layer_cost *lowered = hg_costs_layer(self->costs, phase, layer, placement);
        const hg_layer_cost *exact =
            hg_costs_layer(self->costs, phase, layer, (hg_placement){placement.device, HG_PRECISION_F32});
        if (!exact->is_possible)
            exact = hg_costs_layer(self->costs, phase, layer,
                                   hg_plan_placement(hg_engine_plan(self->request->exact), phase, layer));
        if (!is_a_choice(self, phase, layer, placement)) continue;
        saving.ns += fmax(exact->cost.ns - lowered->cost.ns, 0);
        saving.joules += fmax(exact->cost.joules - lowered->cost.joules, 0);
    }
    return saving;
}

static hg_status add_format(hg_searcher *self, hg_placement placement) {
    hg_format format = {placement, .errors = hg_arena_array(&self->arena, self->layer_count, sizeof(double), self->err),
                        .group_sizes = hg_arena_array(&self->arena, self->layer_count, sizeof(size_t), self->err)};
    if (!format.errors || !format.group_sizes) return HG_NO_MEMORY;
    bool is_of_use = false;
    for (size_t layer = 0; layer < self->layer_count; layer++) {
        const hg_cost saving = saving_of(self, layer, placement);
        if (saving.ns > 0 || saving.joules > 0)
            is_of_use = true;
        else
            format.errors[layer] = NAN;
    }
    if (is_of_use) self->formats[self->format_count++] = format;
    return HG_OK;
}

hg_status hg_searcher_list_formats(hg_searcher *self) {
    const hg_device_list *devices = self->request->devices;
    for (size_t device = 0; device < devices->count; device++)
        for (hg_precision precision = HG_PRECISION_F32 + 1; precision < HG_PRECISION_COUNT; precision++)
            if (self->request->tables[device] && hg_device_has(devices->devices[device], precision))
                HG_TRY(add_format(self, (hg_placement){device, precision}));
    return HG_OK;
}

/* A layer's role is its name without the numbers. */
static int compare_roles(const char *a, const char *b) {
    for (;; a++, b++) {
        while (isdigit((unsigned char)*a)) a++;
        while (isdigit((unsigned char)*b)) b++;
        if (*a != *b || !*a) return *a - *b;
    }
}

static int by_role(const void *a, const void *b, void *layers) {
    const size_t first = *(const size_t *)a, second = *(const size_t *)b;
    const int order = compare_roles(((hg_layer *)layers)[first].name, ((hg_layer *)layers)[second].name);
    return order ? order : (first > second) - (first < second);
}

static hg_status add_whole_group(prober *self, hg_format *format) {
    hg_searcher *searcher = self->searcher;
    group all = {format, hg_arena_array(&searcher->arena, searcher->layer_count, sizeof(size_t), searcher->err),
                 .error = hg_as_errors_add(searcher, format->uniform_error)};
    if (!all.layers) return HG_NO_MEMORY;
    for (size_t layer = 0; layer < searcher->layer_count; layer++)
        if (!isnan(format->errors[layer])) all.layers[all.count++] = layer;
    qsort_r(all.layers, all.count, sizeof *all.layers, by_role, (void *)searcher->layers);
    self->groups[self->count++] = all;
    return HG_OK;
}

static hg_status measure(prober *self, group *part) {
    hg_searcher *searcher = self->searcher;
    hg_arena scratch = {.budget = searcher->arena.budget};
    hg_plan plan;
    hg_evidence evidence = {0};
    hg_status status = hg_searcher_start_plan(searcher, &scratch, &plan);
    for (size_t i = 0; status == HG_OK && i < part->count; i++)
        hg_searcher_place(searcher, &plan, part->layers[i], part->format->placement);
    if (status == HG_OK)
        status = hg_searcher_run(searcher, &plan, &searcher->guide, self->sample_count, &evidence, NULL);
    hg_arena_fini(&scratch);
    part->error = hg_as_errors_add(searcher, hg_evidence_mean(&evidence));
    self->probe_count++;
    return status;
}

/* The change of role that is nearest the middle, or else the middle. */
static size_t first_part_count(const hg_searcher *searcher, const group *whole) {
    size_t best = 0;
    for (size_t at = 1; at < whole->count; at++)
        if (compare_roles(searcher->layers[whole->layers[at - 1]].name, searcher->layers[whole->layers[at]].name) &&
            labs((long)(2 * at - whole->count)) < labs((long)(2 * best - whole->count)))
            best = at;
    return best ? best : whole->count / 2;
}

static hg_status split(prober *self, group *whole) {
    const bool is_small = whole->count <= SPLIT_WHOLLY_FROM;
    do {
        const size_t count = is_small ? 1 : first_part_count(self->searcher, whole);
        group *part = &self->groups[self->count++];
        *part = (group){whole->format, whole->layers, count, 0};
        whole->layers += count;
        whole->count -= count;
        HG_TRY(measure(self, part));
    } while (is_small && whole->count > 1);
    return measure(self, whole);
}

static double worth_of_splitting(const prober *self, const group *whole) {
    if (whole->count < 2 || whole->error < self->finest / NEGLIGIBLE_PARTS) return 0;
    double saving = 0;
    for (size_t i = 0; i < whole->count; i++)
        saving += hg_objective_of(self->searcher->book->key.objective,
                                  saving_of(self->searcher, whole->layers[i], whole->format->placement));
    return saving * sqrt(fmin(whole->error, self->widest));
}

static group *next_to_split(const prober *self) {
    group *best = NULL;
    double best_worth = 0;
    for (group *each = self->groups; each < self->groups + self->count; each++) {
        const double worth = worth_of_splitting(self, each);
        if (worth > best_worth) best = each, best_worth = worth;
    }
    return best;
}

/* One text or recording has many rows, but one picture has one, whose error is much a matter of chance. */
static size_t choose_sample_count(const hg_searcher *self, double probes) {
    const hg_subject *subject = self->request->subject;
    const double least = hg_subject_kind_of(subject) == HG_SUBJECT_DECODER ? 1 : subject->speech ? 2 : 4;
    const double affordable = probe_share * self->seconds / (probes * self->sample_seconds);
    return hg_min((int64_t)fmin(fmax(affordable, least), MOST_PROBE_SAMPLES), self->guide.count);
}

hg_status hg_searcher_probe(hg_searcher *searcher, double finest, double widest) {
    prober self = {searcher, .finest = hg_as_errors_add(searcher, finest),
                   .widest = hg_as_errors_add(searcher, widest)};
    self.groups =
        hg_arena_array(&searcher->arena, searcher->format_count * searcher->layer_count, sizeof(group), searcher->err);
    if (!self.groups) return HG_NO_MEMORY;
    double most_probes = 0;
    for (size_t i = 0; i < searcher->format_count; i++) {
        HG_TRY(add_whole_group(&self, &searcher->formats[i]));
        most_probes += 1.5 * (double)self.groups[i].count;
    }
    self.sample_count = choose_sample_count(searcher, most_probes);
    searcher->stage = "measuring layers";
    const double start = hg_searcher_elapsed_seconds(searcher);
    for (group *next; (next = next_to_split(&self));) {
        const double spent = (hg_searcher_elapsed_seconds(searcher) - start) / (probe_share * searcher->seconds);
        if (spent > 1 && self.probe_count >= LEAST_PROBES) break;
        searcher->share = fmin(fmax(spent, (double)self.probe_count / most_probes), 1);
        HG_TRY(split(&self, next));
    }
    for (const group *each = self.groups; each < self.groups + self.count; each++) {
        for (const size_t *layer = each->layers; layer < each->layers + each->count; layer++) {
            each->format->errors[*layer] = each->error / (double)each->count;
            each->format->group_sizes[*layer] = each->count;
        }
    }
    return HG_OK;
}

static const hg_format *format_of(const hg_searcher *self, size_t device, hg_precision precision) {
    for (const hg_format *each = self->formats; each < self->formats + self->format_count; each++)
        if (each->placement.device == device && each->placement.precision == precision) return each;
    return NULL;
}

/* A layer was measured in all its phases at once, and a budget holds for each phase. Sharing its error out by the
 * phases' costs makes a move in one look as good as the same move in another, so that neither takes the whole budget.
 */
static double share_of_phase(const hg_searcher *self, hg_phase asked, size_t layer, hg_placement placement) {
    double total = 0;
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++)
        if (hg_costs_layer(self->costs, phase, layer, placement)->is_used) total += self->phase_costs[phase];
    return total > 0 ? self->phase_costs[asked] / total : 1;
}

double hg_searcher_layer_error(const void *context, hg_phase phase, size_t layer, hg_placement placement) {
    const hg_searcher *self = context;
    const hg_precision precision = measured_as(self, phase, layer, placement);
    if (precision == HG_PRECISION_F32) return 0;
    const hg_format *format = format_of(self, placement.device, precision);
    if (!format || !isfinite(format->errors[layer])) return INFINITY;
    return format->errors[layer] * share_of_phase(self, phase, layer, placement);
}

static void list_placements(const hg_searcher *self, size_t layer, hg_phase phase, hg_text *list) {
    const hg_device_list *devices = self->request->devices;
    for (size_t index = 0; index < devices->count * HG_PRECISION_COUNT; index++) {
        const hg_placement placement = {index / HG_PRECISION_COUNT, index % HG_PRECISION_COUNT};
        const hg_layer_cost *cost = hg_costs_layer(self->costs, phase, layer, placement);
        if (!is_a_choice(self, phase, layer, placement)) continue;
        hg_alternative found = {layer,
                                phase,
                                placement,
                                cost->cost,
                                cost->is_memory_bound,
                                .error = placement.precision == HG_PRECISION_F32 ? 0 : NAN};
        const hg_format *format = format_of(self, placement.device, placement.precision);
        if (format && format->group_sizes[layer]) {
            found.error =
                self->book->key.measure == HG_MEASURE_L2 ? sqrt(format->errors[layer]) : format->errors[layer];
            found.group_size = format->group_sizes[layer];
        }
        hg_text_add(list, &found, sizeof found);
    }
}

hg_status hg_searcher_list_alternatives(hg_searcher *self) {
    hg_text list = {.arena = &self->book->arena, .err = self->err};
    for (size_t layer = 0; layer < self->layer_count; layer++)
        for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) list_placements(self, layer, phase, &list);
    self->book->alternatives = (hg_alternative *)list.data;
    self->book->alternative_count = list.bytes / sizeof(hg_alternative);
    return hg_text_status(&list);
}
