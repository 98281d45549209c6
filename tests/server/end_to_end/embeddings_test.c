/* /v1/embeddings and /v1/rerank, against the same model's outputs on /v2, pooled here by the definitions. */
#include <math.h>
#include <sys/stat.h>

#include "tests/check.h"
#include "tests/server/end_to_end/program.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/files.h"
#include "tests/support/tensor_text.h"

#define MODULE(type, path) "{\"type\":\"sentence_transformers.models." type "\",\"path\":\"" path "\"}"
#define POOLED MODULE("Transformer", "") "," MODULE("Pooling", "pool")

enum { TOKENS = 5, MODES = 6 };

static scratch_path add_encoder(test_program *program, const char *name, const char *architecture, const char *config) {
    scratch_path folder = scratch_join(program->folder, name);
    test_checkpoint_write(folder.text, &(test_checkpoint){architecture, .config = config});
    return folder;
}

static scratch_path add_module(scratch_path model, const char *name, const char *config) {
    scratch_path folder = scratch_join(model.text, name);
    assert_int_equal(mkdir(folder.text, 0700), 0);
    scratch_write(folder.text, "config.json", config);
    return folder;
}

/* For "xyz", as the tokenizer wraps it. */
static const float *hidden_states(test_program *program, const char *model) {
    hg_arena *arena = &program->arena;
    test_input inputs[] = {
        {"input_ids", test_tensor(arena, 0, "INT64[1,5]{%d,120,121,122,%d}", TEST_TURN_START, TEST_TURN_END)},
        {"attention_mask", test_tensor(arena, 0, "INT64[1,5]{1}")},
        {0}};
    test_reply reply = test_program_infer(program, model, inputs);
    return test_first_output(&reply).data;
}

static json_t *ask(test_program *program, const char *route, const char *body) {
    test_reply reply = test_program_ask(program, route, "", body);
    if (reply.status != 200) fail_msg("%s", reply.body);
    expect_row(program, &reply);
    json_t *parsed = json_loads(reply.body, 0, NULL);
    assert_non_null(parsed);
    return parsed;
}

static void expect_refusal(test_program *program, const char *route, const char *body, const char *words) {
    test_reply reply = test_program_ask(program, route, "", body);
    if (reply.status != 400 || !strstr(reply.body, words)) fail_msg("%d %s lacks %s", reply.status, reply.body, words);
}

/* The last of the reply's vectors. */
static void expect_vector(test_program *program, const char *body, const double *expected, size_t width) {
    json_t *reply = ask(program, "POST /v1/embeddings", body), *data = json_object_get(reply, "data");
    const json_t *vector = json_object_get(json_array_get(data, json_array_size(data) - 1), "embedding");
    assert_int_equal(json_array_size(vector), width);
    for (size_t i = 0; i < width; i++)
        assert_float_equal(json_number_value(json_array_get(vector, i)), expected[i], 2e-5);
    json_decref(reply);
}

static void pool_every_way(const float *states, double pooled[MODES][TEST_WIDTH]) {
    for (size_t i = 0; i < TEST_WIDTH; i++) {
        double sum = 0, weighted = 0, largest = -INFINITY;
        for (size_t token = 0; token < TOKENS; token++) {
            double x = states[token * TEST_WIDTH + i];
            sum += x;
            weighted += x * (double)(token + 1) / 15;
            largest = fmax(largest, x);
        }
        const double ways[MODES] = {states[i],          largest,  sum / TOKENS,
                                    sum / sqrt(TOKENS), weighted, states[(TOKENS - 1) * TEST_WIDTH + i]};
        for (size_t mode = 0; mode < MODES; mode++) pooled[mode][i] = ways[mode];
    }
}

static const double *to_unit_length(double *vector, size_t width) {
    double length = 0;
    for (size_t i = 0; i < width; i++) length = hypot(length, vector[i]);
    for (size_t i = 0; i < width; i++) vector[i] /= length;
    return vector;
}

static void with_no_modules_it_is_the_normalised_mean(void **state) {
    test_program *program = *state;
    add_encoder(program, "plain", "DistilBertModel", NULL);
    test_program_start(program, (const char *[]){"plain", NULL});
    double pooled[MODES][TEST_WIDTH];
    pool_every_way(hidden_states(program, "plain"), pooled);
    const double *mean = to_unit_length(pooled[2], TEST_WIDTH);
    expect_vector(program, "{'model':'plain','input':'xyz'}", mean, TEST_WIDTH);
    expect_vector(program, "{'model':'plain','input':['a much longer neighbour','','xyz']}", mean, TEST_WIDTH);
    expect_vector(program, "{'model':'plain','input':[[1],[257,120,121,122,258]]}", mean, TEST_WIDTH);
    expect_vector(program, "{'model':'plain','input':'xyz!!','truncate_prompt_tokens':5}", mean, TEST_WIDTH);
    expect_vector(program, "{'model':'plain','input':'!!xyz','truncate_prompt_tokens':5,'truncation_direction':'left'}",
                  mean, TEST_WIDTH);
    expect_vector(program, "{'model':'plain','input':'xyz','dimensions':7}", to_unit_length(pooled[2], 7), 7);
    assert_int_equal(
        test_program_query(program, "SELECT count(*) FROM requests WHERE tokens_in = 5 AND tokens_out = 0"), 4);

    expect_refusal(program, "POST /v1/embeddings", "{'model':'plain','input':[]}", "input");
    expect_refusal(program, "POST /v1/embeddings", "{'model':'plain','input':[272]}", "from 0 to 271");
    expect_refusal(program, "POST /v1/embeddings", "{'model':'plain','input':'a','dimensions':65}", "64");
    expect_refusal(program, "POST /v1/embeddings", "{'model':'plain','input':'a','normalize':false}", "normalize");
    expect_refusal(program, "POST /v1/rerank", "{'model':'plain','query':'a','documents':['b']}", "/v1/embeddings");
}

static void write_dense_layer(scratch_path folder, const float weights[2][TEST_WIDTH], const float bias[2]) {
    struct {
        uint64_t header_bytes;
        char header[160];
        float weights[2][TEST_WIDTH], bias[2];
    } file = {sizeof file.header, .bias = {bias[0], bias[1]}};
    static const char header[] = "{\"linear.weight\":{\"dtype\":\"F32\",\"shape\":[2,64],\"data_offsets\":[0,512]},"
                                 "\"linear.bias\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[512,520]}}";
    memcpy(memset(file.header, ' ', sizeof file.header), header, sizeof header - 1);
    memcpy(file.weights, weights, sizeof file.weights);
    test_file_write(scratch_join(folder.text, "model.safetensors").text, &file, sizeof file);
}

static void the_model_s_own_modules_are_followed(void **state) {
    test_program *program = *state;
    scratch_path every = add_encoder(program, "every", "DistilBertModel", NULL),
                 dense = add_encoder(program, "dense", "DistilBertModel", NULL),
                 odd = add_encoder(program, "odd", "DistilBertModel", NULL);
    scratch_write(every.text, "modules.json", "[" POOLED "]");
    scratch_write(every.text, "sentence_bert_config.json", "{\"max_seq_length\": 5, \"do_lower_case\": true}");
    add_module(every, "pool",
               "{\"pooling_mode_lasttoken\":true,\"pooling_mode_mean_tokens\":true,\"pooling_mode_max_tokens\":true,"
               "\"pooling_mode_cls_token\":true,\"pooling_mode_weightedmean_tokens\":true,\"pooling_mode_mean_sqrt_len_"
               "tokens\":true}");
    scratch_write(dense.text, "modules.json",
                  "[" POOLED "," MODULE("Dense", "layer") "," MODULE("Normalize", "absent") "]");
    add_module(dense, "pool", "{\"pooling_mode\":\"cls\"}");
    static const float weights[2][TEST_WIDTH] = {{[3] = 0.5f, [63] = -1}, {[0] = 0.25f}}, bias[] = {0.125f, -0.5f};
    write_dense_layer(add_module(dense, "layer", "{\"activation_function\":\"torch.nn.modules.activation.Tanh\"}"),
                      weights, bias);
    scratch_write(odd.text, "modules.json", "[" MODULE("Transformer", "") "," MODULE("LSTM", "1_LSTM") "]");
    test_program_start(program, (const char *[]){"every", "dense", "odd", NULL});

    double pooled[MODES][TEST_WIDTH];
    pool_every_way(hidden_states(program, "every"), pooled);
    expect_vector(program, "{'model':'every','input':'XyZ'}", (double *)pooled, MODES * TEST_WIDTH);
    expect_vector(program, "{'model':'every','input':'xyz?','truncate':true}", (double *)pooled, MODES * TEST_WIDTH);
    expect_refusal(program, "POST /v1/embeddings", "{'model':'every','input':'xyz?'}", "is 5 tokens");
    double mapped[] = {tanh(0.5 * pooled[0][3] - pooled[0][63] + 0.125), tanh(0.25 * pooled[0][0] - 0.5)};
    expect_vector(program, "{'model':'dense','input':'xyz'}", to_unit_length(mapped, 2), 2);
    expect_refusal(program, "POST /v1/embeddings", "{'model':'odd','input':'a'}", "modules.json: LSTM");
}

static double score_of(const json_t *reply, size_t rank) {
    return json_number_value(
        json_object_get(json_array_get(json_object_get(reply, "results"), rank), "relevance_score"));
}

static void documents_come_back_best_first(void **state) {
    test_program *program = *state;
    add_encoder(program, "one", "BertForSequenceClassification", "{'id2label':{'0':'a'}}");
    add_encoder(program, "three", "BertForSequenceClassification", "{'id2label':{'0':'a','1':'b','2':'c'}}");
    test_program_start(program, (const char *[]){"one", "three", NULL});
    json_t *raw = ask(program, "POST /v1/rerank",
                      "{'model':'one','query':'q','documents':['a',{'text':'bb'},'ccc','a'],'raw_scores':true}");
    json_t *best =
        ask(program, "POST /v1/rerank",
            "{'model':'one','query':'q','documents':['a','bb','ccc','a'],'top_n':2,'return_documents':false}");
    static const char *const texts[] = {"a", "bb", "ccc", "a"};
    for (size_t rank = 0; rank < 4; rank++) {
        int index;
        const char *text;
        assert_int_equal(json_unpack(json_array_get(json_object_get(raw, "results"), rank), "{s:i,s:{s:s}}", "index",
                                     &index, "document", "text", &text),
                         0);
        assert_string_equal(text, texts[index]);
        assert_true(!rank || score_of(raw, rank) <= score_of(raw, rank - 1));
    }
    assert_true(score_of(raw, 0) > score_of(raw, 3));
    assert_int_equal(json_array_size(json_object_get(best, "results")), 2);
    assert_int_equal(json_object_size(json_array_get(json_object_get(best, "results"), 0)), 2);
    assert_float_equal(score_of(best, 1), 1 / (1 + exp(-score_of(raw, 1))), 1e-6);
    json_decref(raw);
    json_decref(best);
    expect_refusal(program, "POST /v1/rerank", "{'model':'one','query':'q','documents':[]}", "from 1 to 2048");
    expect_refusal(program, "POST /v1/rerank", "{'model':'one','query':'q','documents':['a',3]}", "documents[1]");
    expect_refusal(program, "POST /v1/rerank", "{'model':'one','documents':['a']}", "query");
    expect_refusal(program, "POST /v1/rerank", "{'model':'three','query':'q','documents':['a']}", "3 labels");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(with_no_modules_it_is_the_normalised_mean),
        PROGRAM_TEST(the_model_s_own_modules_are_followed),
        PROGRAM_TEST(documents_come_back_best_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
