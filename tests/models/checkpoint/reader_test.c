/* What the reader makes of a checkpoint's files, and what it says of bad ones. */
#include "models/checkpoint/reader.h"

#include <jansson.h>
#include <unistd.h>

#include "tests/models/allocation/failing.h"
#include "tests/scratch.h"
#include "tests/support/checkpoint_text.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/files.h"

#define LFS_POINTER "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"

typedef struct {
    int64_t max_positions;
    char output[32];
} summary;

static hg_status read_summary(const char *path, summary *out, hg_error *err) {
    hg_memory_budget budget = {.limit_bytes = 4 << 20};
    hg_graph graph = {.arena.budget = &budget};
    hg_status status = hg_checkpoint_read(path, &graph, err);
    *out = (summary){.max_positions = graph.max_positions};
    if (status == HG_OK) snprintf(out->output, sizeof out->output, "%s", graph.outputs[0].name);
    hg_graph_fini(&graph);
    assert_int_equal(hg_memory_used_bytes(&budget), 0);
    return status;
}

static summary expect_read(const char *path) {
    summary out;
    hg_error err;
    expect_ok(read_summary(path, &out, &err), &err);
    return out;
}

static void expect_refusal(const char *path, hg_status wanted, const char *words) {
    hg_error err;
    expect_error(read_summary(path, &(summary){0}, &err), wanted, &err, words);
}

/* Changes the config alone, and leaves the weights as they were. */
static void write_with_config(const char *folder, const char *architecture, const char *changes) {
    test_checkpoint_write(folder, &(test_checkpoint){.architecture = architecture});
    json_t *config = json_load_file(scratch_join(folder, "config.json").text, 0, NULL);
    test_json_override(config, changes);
    test_json_write(folder, "config.json", config);
}

static void refuses_configs_by_name(void **state) {
    static const struct {
        const char *architecture, *changes;
        hg_status status;
        const char *words;
    } cases[] = {
        {NULL, "{'model_type': 'gemma', 'architectures': ['GemmaForCausalLM']}", HG_UNSUPPORTED,
         "GemmaForCausalLM (model_type gemma) is not one of llama, mistral"},
        {NULL, "{'model_type': 'qwen2_moe', 'architectures': null}", HG_UNSUPPORTED, "`optimum-cli export onnx"},
        {NULL, "{'model_type': null, 'architectures': null}", HG_INVALID, "neither model_type nor architectures"},
        {NULL, "{'architectures': ['LlamaForQuestionAnswering']}", HG_UNSUPPORTED, "LlamaForQuestionAnswering"},
        {NULL, "{'quantization_config': {'quant_method': 'gptq'}}", HG_UNSUPPORTED, "quantised (gptq)"},
        {NULL, "{'auto_map': {'AutoModel': 'own.Model'}}", HG_UNSUPPORTED, "auto_map.AutoModel names"},
        {NULL, "{'hidden_act': 'xielu'}", HG_UNSUPPORTED, "hidden_act is \"xielu\""},
        {NULL, "{'is_causal': false}", HG_UNSUPPORTED, "is_causal is false"},
        {NULL, "{'rope_scaling': {'type': 'mrope'}}", HG_UNSUPPORTED, "rope_scaling.type is \"mrope\""},
        {NULL, "{'rope_parameters': {'full_attention': {}}}", HG_UNSUPPORTED, "rope_parameters.full_attention"},
        {NULL, "{'partial_rotary_factor': 0.5}", HG_UNSUPPORTED, "partial_rotary_factor is 0.5"},
        {NULL, "{'rope_scaling': {'type': 'linear'}}", HG_INVALID, "lacks rope_scaling.factor"},
        {NULL, "{'rope_scaling': {'type': 'linear', 'factor': 0}}", HG_INVALID, "no finite frequencies"},
        {NULL, "{'rope_scaling': {'type': 'longrope', 'short_factor': [1]}}", HG_INVALID, "should list 8 numbers"},
        {NULL, "{'layer_types': ['full_attention', 'chunked_attention']}", HG_UNSUPPORTED, "chunked_attention"},
        {NULL, "{'head_dim': 15}", HG_UNSUPPORTED, "a head has 15 channels"},
        {NULL, "{'hidden_size': null}", HG_INVALID, "lacks hidden_size"},
        {NULL, "{'hidden_size': '64'}", HG_INVALID, "hidden_size is \"64\", but should be a whole number"},
        {NULL, "{'num_hidden_layers': 1000000}", HG_INVALID, "from 1 to 1024"},
        {NULL, "{'num_key_value_heads': 3}", HG_INVALID, "num_key_value_heads is 3, which does not divide 4"},
        {NULL, "{'mlp_bias': 1}", HG_INVALID, "should be true or false"},
        {"BertModel", "{'position_embedding_type': 'relative_key'}", HG_UNSUPPORTED, "relative_key"},
        {"BertModel", "{'is_decoder': true}", HG_UNSUPPORTED, "is_decoder is true"},
        {"BertModel", "{'pruned_heads': {'0': [1]}}", HG_UNSUPPORTED, "pruned_heads"},
        {"RobertaModel", "{'pad_token_id': 257}", HG_INVALID, "pad_token_id is 257"},
        {"Wav2Vec2ForCTC", "{'adapter_attn_dim': 16}", HG_UNSUPPORTED, "adapter_attn_dim is 16"},
        {"Wav2Vec2ForCTC", "{'conv_stride': [5]}", HG_INVALID, "its item 1 should be a whole number"},
        {"ResNetModel", "{'hidden_sizes': []}", HG_INVALID, "should list 1 to 8 numbers"},
        {"ResNetModel", "{'layer_type': 'preactivation'}", HG_UNSUPPORTED, "preactivation"},
        {"GPT2Model", "{'add_cross_attention': true}", HG_UNSUPPORTED, "add_cross_attention"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        hg_error err;
        write_with_config(*state, cases[i].architecture, cases[i].changes);
        expect_refusal(*state, cases[i].status, cases[i].words);
        expect_error(hg_checkpoint_check(*state, &err), cases[i].status, &err, cases[i].words);
    }
}

static void refuses_weights_that_do_not_fit_the_config(void **state) {
    write_with_config(*state, NULL, "{'intermediate_size': 128}");
    expect_refusal(*state, HG_INVALID,
                   "model.layers.0.mlp.gate_proj.weight has shape [96,64], but config.json calls for [128,64]");
    write_with_config(*state, NULL, "{'num_hidden_layers': 3}");
    expect_refusal(*state, HG_INVALID, "no tensor layers.2.input_layernorm.weight");
    write_with_config(*state, "GPT2LMHeadModel", "{'tie_word_embeddings': false}");
    expect_refusal(*state, HG_INVALID, "no tensor lm_head.weight");
    hg_error err;
    expect_ok(hg_checkpoint_check(*state, &err), &err);
}

static void bounds_the_context(void **state) {
    static const struct {
        const char *architecture, *changes;
        int64_t positions;
    } cases[] = {
        {"GPT2LMHeadModel", "{}", 256},
        {"RobertaModel", "{'pad_token_id': 4}", 253},
        {NULL, "{'rope_scaling': {'type': 'dynamic', 'factor': 4}}", 256},
        {NULL, "{'rope_scaling': {'type': 'yarn', 'factor': 4, 'original_max_position_embeddings': 256}}", 1024},
        {NULL,
         "{'original_max_position_embeddings': 64, 'rope_scaling': {'type': 'longrope', 'short_factor': "
         "[1,1,1,1,1,1,1,1]}}",
         64},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        write_with_config(*state, cases[i].architecture, cases[i].changes);
        assert_int_equal(expect_read(*state).max_positions, cases[i].positions);
    }
}

static void leaves_off_heads_that_are_not_for_serving(void **state) {
    test_checkpoint_write(*state, &(test_checkpoint){.architecture = "BertForMaskedLM"});
    assert_string_equal(expect_read(*state).output, "last_hidden_state");
    test_checkpoint_write(*state, &(test_checkpoint){.architecture = "Qwen3ForCausalLM"});
    scratch_write(*state, "modules.json", "[{\"type\": \"sentence_transformers.models.Transformer\"}]");
    assert_string_equal(expect_read(*state).output, "logits");
    scratch_write(*state, "modules.json", "[{}, {\"type\": \"sentence_transformers.models.Pooling\"}]");
    assert_string_equal(expect_read(*state).output, "last_hidden_state");
}

/* The new text is as long as the old. */
static void patch(const char *path, const char *old, const char *new) {
    size_t bytes;
    char *data = test_file_read(path, &bytes), *at = memmem(data, bytes, old, strlen(old));
    assert_non_null(at);
    memcpy(at, new, strlen(old));
    test_file_write(path, data, bytes);
    free(data);
}

static void finds_tied_weights_under_either_name(void **state) {
    write_with_config(*state, NULL, "{'tie_word_embeddings': true}");
    patch(scratch_join(*state, "model.safetensors").text, "embed_tokens", "unused_table");
    expect_read(*state);
}

static void explains_bad_headers(void **state) {
    static const struct {
        const char *old, *new;
        hg_status status;
        const char *words;
    } cases[] = {
        {"\"F32\"", "\"I32\"", HG_UNSUPPORTED, "tensor model.embed_tokens.weight: it is I32"},
        {"\"F32\"", "\"F16\"", HG_INVALID, "needs 34816 bytes, but its data_offsets span 69632"},
        {"[272,", "[-72,", HG_INVALID, "a valid dtype, shape and data_offsets"},
        {"\"dtype\":", "\"dtype\"!", HG_INVALID, "the header is not JSON"},
        {"k_proj", "q_proj", HG_INVALID, "duplicate"},
    };
    scratch_path path = scratch_join(*state, "model.safetensors");
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        test_checkpoint_write(*state, &(test_checkpoint){0});
        patch(path.text, cases[i].old, cases[i].new);
        expect_refusal(path.text, cases[i].status, cases[i].words);
    }
}

static void explains_bad_files(void **state) {
    scratch_path path = scratch_join(*state, "model.safetensors");
    test_checkpoint_write(*state, &(test_checkpoint){0});
    assert_int_equal(truncate(path.text, 100000), 0);
    expect_refusal(*state, HG_INVALID, "truncated: the tensor ends at byte");
    assert_int_equal(truncate(path.text, 100), 0);
    expect_refusal(*state, HG_INVALID, "truncated: the file ends inside its header");
    static const char *const foreign[][2] = {{"", "empty"},
                                             {LFS_POINTER, "git lfs pull"},
                                             {"PK\3\4 and so on", "PyTorch"},
                                             {"some plain words", "not in the safetensors format"}};
    for (size_t i = 0; i < HG_COUNT(foreign); i++) {
        scratch_write(*state, "model.safetensors", foreign[i][0]);
        expect_refusal(*state, HG_INVALID, foreign[i][1]);
    }
    test_file_write(path.text, "\0\0\0\1\0\0\0\0{", 9);
    assert_int_equal(truncate(path.text, 32 << 20), 0);
    expect_refusal(*state, HG_UNSUPPORTED, "the headers add up to more than");
    assert_int_equal(remove(scratch_join(*state, "config.json").text), 0);
    expect_refusal(path.text, HG_NOT_FOUND, "no config.json beside them");
}

static void explains_bad_shards(void **state) {
    scratch_path first = scratch_join(*state, "model-00001-of-00002.safetensors");
    scratch_path second = scratch_join(*state, "model-00002-of-00002.safetensors");
    test_checkpoint_write(*state, &(test_checkpoint){.shard_count = 2});
    expect_read(scratch_join(*state, HG_CHECKPOINT_INDEX).text);
    expect_refusal(first.text, HG_INVALID, "one shard of a checkpoint");
    assert_int_equal(remove(second.text), 0);
    expect_refusal(*state, HG_NOT_FOUND, "model-00002-of-00002.safetensors: the file is missing");
    assert_int_equal(link(first.text, second.text), 0);
    expect_refusal(*state, HG_INVALID, "is in another shard too");
    scratch_write(*state, HG_CHECKPOINT_INDEX, "{\"weight_map\": {\"w\": \"../model.safetensors\"}}");
    expect_refusal(*state, HG_INVALID, "must put w in a file of its own folder");
    scratch_write(*state, HG_CHECKPOINT_INDEX, "[]");
    expect_refusal(*state, HG_INVALID, "no weight_map");
}

static void reads_configs_as_people_save_them(void **state) {
    test_checkpoint_write(*state, &(test_checkpoint){0});
    char *plain = test_file_read(scratch_join(*state, "config.json").text, NULL), *text;
    assert_true(asprintf(&text, "\xef\xbb\xbf{\r\n\"limits\": [ NaN, -Infinity, Infinity],\r\n%s\r\n", plain + 1) > 0);
    scratch_write(*state, "config.json", text);
    expect_read(*state);
    free(text);
    free(plain);
}

static void survives_each_failed_allocation(void **state) {
    static const char *const classes[] = {"Qwen3ForCausalLM", "GPT2LMHeadModel", "BertForSequenceClassification"};
    for (size_t i = 0; i < HG_COUNT(classes); i++) {
        test_checkpoint_write(
            *state, &(test_checkpoint){classes[i], "{'num_hidden_layers': 1, 'n_layer': 1}", .shard_count = 2});
        bool has_failed = true;
        for (long nth = 1; has_failed; nth++) {
            hg_error err;
            fail_allocation(nth);
            hg_status status = read_summary(*state, &(summary){0}, &err);
            has_failed = stop_failing();
            assert_int_equal(status, has_failed ? HG_NO_MEMORY : HG_OK);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(refuses_configs_by_name),
        scratch_test(refuses_weights_that_do_not_fit_the_config),
        scratch_test(bounds_the_context),
        scratch_test(leaves_off_heads_that_are_not_for_serving),
        scratch_test(finds_tied_weights_under_either_name),
        scratch_test(explains_bad_headers),
        scratch_test(explains_bad_files),
        scratch_test(explains_bad_shards),
        scratch_test(reads_configs_as_people_save_them),
        scratch_test(survives_each_failed_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
