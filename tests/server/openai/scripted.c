#include "tests/server/openai/scripted.h"

#include <unistd.h>

#include "server/api/routes.h"
#include "server/devices.h"
#include "server/service_setup.h"
#include "tests/scratch.h"
#include "tests/support/checkpoint_text.h"
#include "tests/support/format.h"
#include "tests/support/onnx_writer.h"

test_script script = {.text = ""};

/* ChatML, with tools and thinking. */
static const char chat_template[] =
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
    "{% if turn.reasoning_content %}<think>{{ turn.reasoning_content }}</think>{% endif %}{{ turn.content or '' }}"
    "{% for call in turn.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

static struct {
    char *folder;
    hg_memory_budget budget;
    size_t resting_bytes;
    hg_devices devices;
    hg_service *service;
    hg_http_server *http;
    hg_arena replies;
} site;

static bool tell(hg_sequence *sequence, int32_t id, bool is_prompt) {
    hg_token_value top[HG_MAX_TOP_LOGPROBS];
    for (int i = 0; i < sequence->top_count; i++) top[i] = (hg_token_value){'A' + i, (float)(-1 - i)};
    const bool is_end = !is_prompt && id == TEST_TURN_END && !sequence->ignores_end;
    const bool goes_on =
        sequence->on_token(sequence, &(hg_token_event){id, is_prompt, is_end, -0.5F, sequence->top_count, top});
    if (is_end || !goes_on) sequence->finish = is_end ? HG_FINISH_END_TOKEN : HG_FINISH_STOPPED;
    return goes_on && !is_end;
}

static bool play(hg_sequence *sequence) {
    const size_t script_count = strlen(script.text);
    bool goes_on = true;
    for (size_t i = 1; i < sequence->prompt_count && sequence->scores_prompt && goes_on; i++)
        goes_on = tell(sequence, sequence->prompt[i], true);
    while (goes_on && sequence->generated_count < sequence->max_tokens) {
        if (script.failure != HG_OK && sequence->generated_count == script.fails_after) return false;
        const size_t at = sequence->generated_count++;
        const int32_t id = at < script_count ? (uint8_t)script.text[at] : TEST_TURN_END;
        goes_on = tell(sequence, id == *SAY_SPECIAL ? TEST_TURN_START : id, false);
    }
    if (goes_on) sequence->finish = HG_FINISH_LENGTH;
    sequence->on_finish(sequence);
    return true;
}

static hg_status transcribe(hg_transcription *transcription, hg_error *err) {
    float samples[1600];
    for (size_t count = 1, total = 0; count; transcription->seconds = (double)(total += count) / 16000)
        HG_TRY(hg_audio_read(transcription->audio, samples, HG_COUNT(samples), &count, err));
    for (size_t i = 0; script.segments && script.segments[i].text.data; i++) {
        if (script.failure != HG_OK && i == script.fails_after) return hg_fail(err, script.failure, "it is damaged");
        if (!transcription->on_segment(transcription, &script.segments[i])) break;
    }
    return HG_OK;
}

static void note_request(const hg_served_model *model, const hg_request *request) {
    const hg_sequence *last = &request->sequences[request->sequence_count - 1];
    script.sequence = *last;
    if (last->sampling.bias_count) script.first_bias = *last->sampling.biases;
    char *end = script.prompt;
    for (size_t i = 0; i < last->prompt_count; i++) {
        const hg_span token = hg_tokenizer_bytes(model->text->tokenizer, last->prompt[i]);
        end = mempcpy(end, token.data, token.bytes);
    }
    *end = '\0';
}

/* NOLINTBEGIN(clang-diagnostic-reserved-*): the linker's names */
hg_status __wrap_hg_service_submit(hg_service *service, const hg_served_model *model, hg_request *request,
                                   hg_error *err) {
    (void)service;
    if (script.failure == HG_BUSY) return hg_fail(err, HG_BUSY, "the queue is full");
    if (request->transcription) request->job.status = transcribe(request->transcription, &request->job.error);
    if (request->sequence_count) note_request(model, request);
    for (size_t i = 0; i < request->sequence_count && request->job.status == HG_OK; i++) {
        hg_sequence *sequence = &request->sequences[i];
        if (!play(sequence)) request->job.status = hg_fail(&request->job.error, script.failure, "the device failed");
        request->row.tokens_out += (int64_t)sequence->generated_count;
        if (!i || sequence->prompt != sequence[-1].prompt) request->row.tokens_in += (int64_t)sequence->prompt_count;
    }
    request->row.tokens_cached = 1;
    request->row.energy_uj = 1500000;
    request->on_computed(request);
    return HG_OK;
}

void __wrap_hg_service_record(hg_service *service, hg_request *request, int http_status) {
    (void)service;
    script.row_status = http_status;
    request->is_recorded = !script.refuses_row;
    if (script.refuses_row) hg_error_set(&request->job.error, "the ledger is locked");
    request->on_recorded(request);
}
/* NOLINTEND(clang-diagnostic-reserved-*) */

static void write_marked_model(const char *folder) {
    test_checkpoint_write(folder, &(test_checkpoint){.type = HG_F32});
    scratch_write(
        folder, "chat_template.jinja",
        "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
        "{% for turn in messages %}{{ turn.content or '' }}{% if turn.tool_calls %}"
        "[TOOL_CALLS]{{ turn.tool_calls | map(attribute='function') | list | tojson }}{% endif %}{% endfor %}");
    json_t *tokenizer = json_load_file(scratch_join(folder, "tokenizer.json").text, 0, NULL);
    assert_int_equal(json_string_set(test_at(tokenizer, "added_tokens.1.content"), "[TOOL_CALLS]"), 0);
    json_t *vocabulary = test_at(tokenizer, "model.vocab");
    json_object_del(vocabulary, "<|im_start|>");
    json_object_set_new(vocabulary, "[TOOL_CALLS]", json_integer(TEST_TURN_START));
    test_json_write(folder, "tokenizer.json", tokenizer);
}

int scripted_start(void **state) {
    (void)state;
    if (scratch_create((void **)&site.folder) != 0) return -1;
    const scratch_path tuned = scratch_join(site.folder, "m"), base = scratch_join(site.folder, "base"),
                       bert = scratch_join(site.folder, "bert"), ledger = scratch_join(site.folder, "ledger.db");
    test_checkpoint_write(tuned.text, &(test_checkpoint){.type = HG_F32, .config = "{'max_position_embeddings':1024}"});
    scratch_write(tuned.text, "generation_config.json",
                  "{\"bos_token_id\":256,\"eos_token_id\":258,\"temperature\":0.5,\"top_k\":7,\"do_sample\":true}");
    scratch_write(tuned.text, "chat_template.jinja", chat_template);
    test_checkpoint_write(base.text, &(test_checkpoint){.type = HG_F32});
    scratch_write(base.text, "tokenizer_config.json", "{}");
    test_checkpoint_write(bert.text, &(test_checkpoint){.type = HG_F32, .architecture = "BertModel"});
    const scratch_path ears = scratch_join(site.folder, "ears");
    scratch_write(site.folder, "ears/vocab.json", "{\"<pad>\":0}");
    test_onnx_write(scratch_join(ears.text, "model.onnx").text,
                    "input x FP32[N,T]; y = Unsqueeze(x, [2]); output y FP32[N,T,1]");
    const scratch_path marked = scratch_join(site.folder, "marked");
    write_marked_model(marked.text);

    hg_error err;
    site.budget.limit_bytes = 1 << 30;
    hg_service_options options = {.limits = {.max_queue = 8, .max_batch = 8}, .ledger_path = ledger.text};
    options.registry.sources.models = (const char *[]){tuned.text, base.text, bert.text, ears.text, marked.text};
    options.registry.sources.model_count = 5;
    expect_ok(hg_devices_open(&site.devices, &(hg_cpu_options){.threads = 1, .budget = &site.budget}, false, &err),
              &err);
    expect_ok(hg_service_create(&options, &site.devices.list, &site.budget, &site.service, &err), &err);
    hg_http_options http = hg_http_default_options();
    http.listen[0] = "127.0.0.1:0";
    http.budget = &site.budget;
    expect_ok(hg_http_create(&http, &site.http, &err), &err);
    expect_ok(hg_http_start(site.http, hg_api_routes(), site.service, &err), &err);
    site.resting_bytes = hg_memory_used_bytes(&site.budget);
    return 0;
}

int scripted_stop(void **state) {
    (void)state;
    hg_http_destroy(site.http);
    hg_service_destroy(site.service);
    hg_devices_close(&site.devices);
    return scratch_remove((void **)&site.folder);
}

int scripted_reset(void **state) {
    (void)state;
    test_forget_replies();
    hg_arena_fini(&site.replies);
    script = (test_script){.text = ""};
    return hg_memory_used_bytes(&site.budget) <= site.resting_bytes ? 0 : -1;
}

hg_memory_budget *scripted_budget(void) { return &site.budget; }

test_reply scripted_send(const char *method_and_path, const char *headers, const char *body, size_t bytes) {
    int socket = test_connect(test_port(hg_http_address(site.http, 0)));
    test_send(socket, "%s HTTP/1.1\r\n%sConnection: close\r\nContent-Length: %zu\r\n\r\n", method_and_path, headers,
              bytes);
    test_send_bytes(socket, body, bytes);
    const test_reply reply = test_receive(&site.replies, socket);
    expect_closed(socket); /* by when the request is released */
    return reply;
}

test_reply scripted_post(const char *route, const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *members = test_format(format, args), path[64];
    va_end(args);
    hg_text body = {.arena = &site.replies, .err = &(hg_error){""}};
    hg_text_print(&body, "{%s%s}", strstr(members, "'model':") ? "" : "'model':'m',", members);
    free(members);
    for (char *at = body.data; (at = strchr(at, '\''));) *at = '"';
    snprintf(path, sizeof path, "POST /v1/%s", route);
    return scripted_send(path, "", body.data, body.bytes);
}
