/* Pins and plans, over made-up layers and devices. */
#include <stdio.h>

#include "policy/planner.h"
#include "tests/check.h"

enum { F32 = 1 << HG_PRECISION_F32, F16 = 1 << HG_PRECISION_F16, INT8 = 1 << HG_PRECISION_INT8 };

static const hg_layer layers[] = {
    {"/block.0/attention/MatMul", "MatMul", 1000, 0, 0},
    {"/block.0/attention/scores", "Attention", 0, 0, 1},
    {"/block.0/mlp/MatMul", "MatMul", 4000, 0, 2},
    {"head[0]", "Gemm", 500, 0, 3},
};

typedef struct {
    hg_device cpu, small, large;
    hg_device_list list;
    hg_machine machine;
} rig;

static void rig_init(rig *self, size_t device_count) {
    *self = (rig){
        .cpu = {.name = "cpu", .precisions = F32 | INT8},
        .small = {.name = "cuda:0", .precisions = F32 | F16, .memory_bytes = 100},
        .large = {.name = "cuda:1", .precisions = F32, .memory_bytes = 200},
        .list = {device_count, {&self->cpu, &self->small, &self->large}},
        .machine.devices = &self->list,
    };
}

static hg_pin pin(const char *text) {
    hg_pin out;
    hg_error err;
    expect_ok(hg_pin_parse(text, &out, &err), &err);
    return out;
}

static hg_draft draft_for(const rig *self, hg_pins pins) {
    hg_draft draft;
    hg_error err;
    expect_ok(hg_pins_check(&pins, &self->list, &err), &err);
    expect_ok(hg_draft_init(&draft, layers, HG_COUNT(layers), &pins, &self->machine, &err), &err);
    return draft;
}

/* `wanted` has a device's index and a precision for each layer. */
static void expect_layers(const hg_draft *draft, const char *wanted) {
    char text[128];
    for (size_t i = 0, used = 0; i < draft->layer_count; i++)
        used += snprintf(text + used, sizeof text - used, "%s%zu-%s", i ? " " : "", draft->plan.layers[i].device,
                         hg_precision_name(draft->plan.layers[i].precision));
    assert_string_equal(text, wanted);
}

static void expect_id(const rig *self, hg_pins pins, const char *id) {
    hg_draft draft = draft_for(self, pins);
    assert_string_equal(draft.plan.id, id);
    hg_draft_fini(&draft);
}

static void pins_are_parsed(void **state) {
    (void)state;
    hg_pin full = pin("a=b*=cuda:12:bf16"), bare = pin("*=cuda:0");
    assert_string_equal(full.pattern, "a=b*");
    assert_string_equal(full.device, "cuda:12");
    assert_true(full.has_precision && full.precision == HG_PRECISION_BF16);
    assert_string_equal(bare.device, "cuda:0");
    assert_false(bare.has_precision);

    static const char *const refused[][2] = {{"cpu", "PATTERN=DEVICE"},
                                             {"=cpu", "PATTERN=DEVICE"},
                                             {"x=", "PATTERN=DEVICE"},
                                             {"x=:int8", "PATTERN=DEVICE"},
                                             {"x=cpu:", "not a precision"},
                                             {"x=cpu:fp32", "'fp32' is not a precision; they are: f32 tf32 f16"},
                                             {"x=a-device-with-a-long-name", "no device"}};
    for (size_t i = 0; i < HG_COUNT(refused); i++) {
        hg_error err;
        expect_error(hg_pin_parse(refused[i][0], &full, &err), HG_INVALID, &err, refused[i][1]);
    }
}

static void with_no_flags_the_roomiest_card_that_has_the_precision_is_taken(void **state) {
    (void)state;
    rig self;
    rig_init(&self, 1);
    expect_id(&self, (hg_pins){0}, "cpu-f32");
    rig_init(&self, 3);
    expect_id(&self, (hg_pins){0}, "cuda:1-f32");
    expect_id(&self, (hg_pins){.precision = HG_PRECISION_F16}, "cuda:0-f16");
    expect_id(&self, (hg_pins){.precision = HG_PRECISION_INT8}, "cpu-int8");
    expect_id(&self, (hg_pins){.device = "cpu"}, "cpu-f32");
    self.machine.taken_bytes[2] = 150;
    expect_id(&self, (hg_pins){0}, "cuda:0-f32");
}

static void the_last_matching_pin_wins_and_the_id_follows_the_placement(void **state) {
    (void)state;
    rig self;
    rig_init(&self, 3);
    const hg_pin pins[] = {pin("*attention*=cuda:0:f16"), pin("*/scores=cuda:1"), pin("head[0]=cpu:int8")};
    hg_draft draft = draft_for(&self, (hg_pins){"cpu", HG_PRECISION_F32, pins, 3});
    expect_layers(&draft, "1-f16 2-f32 0-f32 0-int8");
    assert_int_equal(hg_draft_devices(&draft), 7);
    assert_memory_equal(draft.plan.id, "mixed-", 6);

    const hg_pin respelt[] = {pin("*=cpu:int8"), pin("/*=cpu"), pin("*n/MatMul=cuda:0:f16"), pin("*s=cuda:1")};
    expect_id(&self, (hg_pins){.pins = respelt, .pin_count = 4}, draft.plan.id);
    hg_draft other = draft_for(&self, (hg_pins){"cpu", HG_PRECISION_F32, pins, 2});
    assert_string_not_equal(other.plan.id, draft.plan.id);
    const hg_pin partial = pin("attention=cpu");
    assert_false(hg_pin_matches_any(&partial, layers, HG_COUNT(layers)));
    hg_draft_fini(&draft);
    hg_draft_fini(&other);
}

static void devices_and_precisions_that_are_not_there_are_refused(void **state) {
    (void)state;
    rig self;
    rig_init(&self, 2);
    hg_error err;
    expect_error(hg_pins_check(&(hg_pins){.device = "cuda:1"}, &self.list, &err), HG_NOT_FOUND, &err,
                 "no device 'cuda:1'; this machine has: cpu cuda:0");
    expect_error(hg_pins_check(&(hg_pins){.precision = HG_PRECISION_FP8}, &self.list, &err), HG_UNSUPPORTED, &err,
                 "no device here has fp8; there are: f32 f16 int8");
    const hg_pin inherits = pin("head*=cpu");
    expect_error(hg_pins_check(&(hg_pins){NULL, HG_PRECISION_F16, &inherits, 1}, &self.list, &err), HG_UNSUPPORTED,
                 &err, "--place 'head*': cpu has no f16; it has: f32 int8");
    assert_false(hg_pins_allow_cards(&(hg_pins){"cpu", HG_PRECISION_F32, &inherits, 1}));
    const hg_pin on_card = pin("head*=cuda:0");
    assert_true(hg_pins_allow_cards(&(hg_pins){"cpu", HG_PRECISION_F32, &on_card, 1}));
}

static void spilling_takes_the_last_layers_in_a_precision_that_the_cpu_has(void **state) {
    (void)state;
    rig self;
    rig_init(&self, 2);
    hg_draft draft = draft_for(&self, (hg_pins){.precision = HG_PRECISION_F16});
    assert_int_equal(hg_draft_weight_bytes(&draft, 1), 11000);
    hg_draft_spill(&draft, 1, 9999);
    expect_layers(&draft, "1-f16 1-f16 0-f32 0-f32");
    hg_draft_spill(&draft, 1, 9999);
    expect_layers(&draft, "1-f16 0-f32 0-f32 0-f32");
    assert_int_equal(draft.plan.home_device, 1);
    hg_draft_spill(&draft, 1, 0);
    assert_string_equal(draft.plan.id, "cpu-f32");
    assert_int_equal(hg_draft_devices(&draft), 1);
    hg_draft_fini(&draft);
}

static void a_team_has_the_cpu_and_loses_a_card_that_spills(void **state) {
    (void)state;
    rig self;
    rig_init(&self, 3);
    const hg_pin team = pin("*=cuda:0+cuda:1:f32"), stranger = pin("*=cpu+cuda:7");
    hg_draft draft = draft_for(&self, (hg_pins){.pins = &team, .pin_count = 1});
    expect_layers(&draft, "0-f32 0-f32 0-f32 0-f32");
    assert_string_equal(hg_team_format(&self.list, draft.plan.helpers[0]).text, "cpu+cuda:0+cuda:1");
    assert_memory_equal(draft.plan.id, "mixed-", 6);
    hg_draft_spill(&draft, 1, 0);
    assert_int_equal(hg_draft_devices(&draft), 5);
    hg_draft_fini(&draft);
    hg_error err;
    expect_error(hg_pins_check(&(hg_pins){.pins = &stranger, .pin_count = 1}, &self.list, &err), HG_NOT_FOUND, &err,
                 "no device 'cuda:7'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pins_are_parsed),
        cmocka_unit_test(a_team_has_the_cpu_and_loses_a_card_that_spills),
        cmocka_unit_test(with_no_flags_the_roomiest_card_that_has_the_precision_is_taken),
        cmocka_unit_test(the_last_matching_pin_wins_and_the_id_follows_the_placement),
        cmocka_unit_test(devices_and_precisions_that_are_not_there_are_refused),
        cmocka_unit_test(spilling_takes_the_last_layers_in_a_precision_that_the_cpu_has),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
