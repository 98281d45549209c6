/* What one server may send another. The first byte says what follows: a layer's head and then a call to that layer,
 * whose digests and weights are made up here; a piece; a layer; the list of devices; or the text of --remote. */
#include <string.h>

#include "gemm/cpu/device.h"
#include "server/remote/greeting.h"
#include "server/remote/visit.h"
#include "tests/fuzz/require.h"

enum { MOST_IMAGE_BYTES = 16 << 10, BUDGET_BYTES = 4 << 20 };

typedef struct {
    hg_memory_budget budget;
    hg_device_list devices;
    hg_residents *residents;
    hg_berths berths;
} far_side;

/* A body of its own size lets ASan see a read past it. */
static void deliver(far_side *far, hg_visit_reader *read, const void *head, size_t head_bytes, const void *rest,
                    size_t rest_bytes) {
    char *body = malloc(head_bytes + rest_bytes);
    fuzz_require(body != NULL, "there is memory");
    memcpy(mempcpy(body, head, head_bytes), rest, rest_bytes);
    hg_arena arena = {.budget = &far->budget};
    hg_visit visit = {&far->devices, far->residents, &far->berths, "ada",
                      BUDGET_BYTES,  &arena,         body,         .body_bytes = head_bytes + rest_bytes};
    hg_error err = {""};
    hg_status status = read(&visit, &err);
    if (status == HG_OK && visit.work) status = visit.work(&visit, (uint64_t[HG_MAX_DEVICES]){0}, &err);
    fuzz_require(status == HG_OK || *err.text, "a refusal is explained");
    hg_visit_fini(&visit);
    hg_arena_fini(&arena);
    free(body);
}

static void make_and_run(far_side *far, const uint8_t *data, size_t bytes) {
    struct {
        hg_layer_head head;
        hg_digest piece;
    } layer;
    hg_run_head run;
    hg_image_layout layout;
    if (bytes < sizeof layer.head + sizeof run) return;
    memcpy(&layer.head, data, sizeof layer.head);
    memcpy(&run, data + sizeof layer.head, sizeof run);
    if (hg_layer_head_check(&layer.head, &layout, &(hg_error){""}) != HG_OK || layout.bytes > MOST_IMAGE_BYTES) return;
    uint8_t image[MOST_IMAGE_BYTES];
    for (size_t i = 0; i < layout.bytes; i++) image[i] = run.layer.bytes[i % sizeof run.layer];
    deliver(far, hg_visit_read_piece, &(hg_piece_head){HG_REMOTE_MAGIC, 0, layout.bytes, 4}, sizeof(hg_piece_head),
            image, layout.bytes);
    layer.piece = hg_digest_of(image, layout.bytes);
    deliver(far, hg_visit_read_layer, &layer, sizeof layer, "", 0);
    run.layer = hg_digest_of(&layer, sizeof layer);
    const size_t used = sizeof layer.head + sizeof run;
    deliver(far, hg_visit_read_run, &run, sizeof run, data + used, bytes - used);
}

static void visit_far_side(int kind, const uint8_t *data, size_t bytes) {
    far_side far = {{.limit_bytes = BUDGET_BYTES}, .devices.count = 1};
    hg_error err;
    fuzz_require(hg_cpu_open(&(hg_cpu_options){1, .budget = &far.budget}, far.devices.devices, &err) == HG_OK &&
                     hg_residents_create(&far.residents, &err) == HG_OK,
                 "the far side starts");
    if (kind == 0)
        make_and_run(&far, data, bytes);
    else
        deliver(&far, kind == 1 ? hg_visit_read_piece : hg_visit_read_layer, data, bytes, "", 0);
    hg_berths_clear(&far.berths);
    hg_residents_destroy(far.residents);
    fuzz_require(hg_memory_used_bytes(&far.budget) == 0, "nothing is left held");
    far.devices.devices[0]->ops->destroy(far.devices.devices[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    if (!bytes) return 0;
    const int kind = data[0] % 5;
    char *text = strndup((const char *)data + 1, bytes - 1);
    hg_error err = {""};
    hg_status status = HG_OK;
    if (kind < 3)
        visit_far_side(kind, data + 1, bytes - 1);
    else if (kind == 3)
        status = hg_offer_read((const char *)data + 1, bytes - 1, &(hg_peer_offer){0}, &err);
    else if (text && !strstr(text, "key-file")) /* which would open whatever the fuzzer names */
        status = hg_remote_address_parse(text, &(hg_remote_address){0}, &err);
    fuzz_require(status == HG_OK || *err.text, "a refusal is explained");
    free(text);
    return 0;
}
