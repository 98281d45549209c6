/* Any bytes as an inference request: JSON, and after a NUL its binary tensors. What is read must survive being printed
 * and read again, in memory that is in proportion to the input. */
#include <string.h>

#include "base/wire/infer_reply.h"
#include "base/wire/tensor_json.h"
#include "tests/fuzz/require.h"

static hg_text print_request(const hg_infer_request *request, hg_arena *arena, hg_error *err) {
    hg_text text = {.arena = arena, .err = err};
    hg_text_quote(&text, "{\"id\":", request->id ? request->id : "");
    hg_text_print(&text, ",\"inputs\":[");
    for (const hg_wire_tensor *input = request->inputs; input; input = input->next) {
        hg_print_tensor_start(&text, input->name, hg_wire_type_name(input), &input->tensor.shape);
        hg_text_print(&text, ",\"data\":");
        hg_wire_tensor_print_json(&text, input);
        fuzz_require(text.bytes <= text.capacity_bytes, "the text fits its room");
        hg_text_print(&text, "}%s", input->next ? "," : "");
    }
    hg_text_print(&text, "]}");
    fuzz_require(!text.has_failed, "there is memory");
    return text;
}

static void check_round_trip(const hg_infer_request *request, hg_arena *arena) {
    hg_error err;
    hg_infer_request again;
    const hg_text text = print_request(request, arena, &err);
    hg_status status = hg_infer_request_read(text.data, text.bytes, text.bytes, arena, &again, &err);
    /* Mending a string that is not UTF-8 makes it longer. */
    if (status != HG_OK && strstr(err.text, "must be at most")) return;
    fuzz_require(status == HG_OK, "what is printed can be read");
    for (const hg_wire_tensor *a = request->inputs, *b = again.inputs; a || b; a = a->next, b = b->next) {
        fuzz_require(a && b && hg_shape_equal(&a->tensor.shape, &b->tensor.shape), "the shapes agree");
        if (!a->is_binary && !a->is_strings) /* JSON keeps no NaN's payload, broken UTF-8, or which byte meant true */
            fuzz_require(memcmp(a->tensor.data, b->tensor.data, hg_tensor_bytes(&a->tensor)) == 0, "the values agree");
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    char *body = malloc(bytes + !bytes);
    if (!body) return 0;
    const size_t json_bytes = strnlen((const char *)data, bytes), skipped = json_bytes < bytes;
    memcpy(body, data, json_bytes);
    memcpy(body + json_bytes, data + json_bytes + skipped, bytes - json_bytes - skipped);

    hg_arena arena = {0};
    hg_error err = {""};
    hg_infer_request request;
    hg_status status = hg_infer_request_read(body, json_bytes, bytes - skipped, &arena, &request, &err);
    fuzz_require(arena.held_bytes <= 32 * bytes + 4096, "memory is in proportion");
    if (status == HG_OK)
        check_round_trip(&request, &arena);
    else
        fuzz_require((status == HG_INVALID || status == HG_UNSUPPORTED) && *err.text, "a refusal is explained");
    hg_arena_fini(&arena);
    free(body);
    return 0;
}
