/* Which file, and which name, a path on this machine stands for. */
#include <unistd.h>

#include "models/hub/locate.h"
#include "tests/scratch.h"
#include "tests/support/checkpoint_writer.h"

/* `files` are separated by spaces. */
static scratch_path make_folder(const char *parent, const char *name, const char *files) {
    scratch_path folder = scratch_join(parent, name);
    assert_int_equal(mkdir(folder.text, 0700), 0);
    for (int length; (length = (int)strcspn(files, " ")) > 0; files += length + (files[length] == ' ')) {
        char file[100];
        snprintf(file, sizeof file, "%.*s", length, files);
        scratch_write(folder.text, file, "");
    }
    return folder;
}

static void expect_location(const char *source, const char *path, const char *name) {
    hg_model_location location;
    hg_error err;
    expect_ok(hg_model_locate(source, NULL, NULL, &location, &err), &err);
    assert_string_equal(location.path, path);
    assert_string_equal(location.name, name);
}

static void expect_refusal(const char *source, hg_status wanted, const char *words) {
    hg_model_location location;
    hg_error err;
    expect_error(hg_model_locate(source, NULL, NULL, &location, &err), wanted, &err, words);
}

static void chooses_in_a_folder(void **state) {
    static const struct {
        const char *name, *files, *chosen;
    } cases[] = {
        {"single", "net.ONNX net.onnx.data ._net.onnx", "net.ONNX"},
        {"plain", "a.onnx model.onnx model_quantized.onnx onnx/model.onnx", "model.onnx"},
        {"hub", "onnx/model_fp16.onnx onnx/model.onnx other/model.onnx", "onnx/model.onnx"},
        {"triton", "config.pbtxt 2/model.onnx 10/model.onnx 9/model.onnx", "10/model.onnx"},
        {"variants", "net-int8.onnx net.onnx net_q4.onnx", "net.onnx"},
        {"quantised", "model_quantized.onnx", "model_quantized.onnx"},
        {"odd [n]ame*{a,b}", "model.onnx", "model.onnx"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        scratch_path folder = make_folder(*state, cases[i].name, cases[i].files);
        scratch_path chosen = scratch_join(folder.text, cases[i].chosen);
        expect_location(folder.text, chosen.text, cases[i].name);
        expect_location(scratch_join(folder.text, "").text, chosen.text, cases[i].name);
    }
}

static void names_files_and_the_current_folder(void **state) {
    assert_int_equal(chdir(make_folder(*state, "here", "net.v2.onnx bare.bin").text), 0);
    expect_location("net.v2.onnx", "net.v2.onnx", "net.v2");
    expect_location("bare.bin", "bare.bin", "bare.bin");
    expect_location(".", "./net.v2.onnx", "here");
}

static void expect_companions(const char *source, const char *folder) {
    hg_model_location location;
    hg_error err;
    char real[2][PATH_MAX];
    expect_ok(hg_model_locate(source, NULL, NULL, &location, &err), &err);
    assert_string_equal(realpath(location.folder, real[0]), realpath(folder, real[1]));
    assert_string_equal(location.repository, "");
}

static void takes_the_two_files_of_whisper_as_one_model(void **state) {
    assert_int_equal(
        chdir(make_folder(*state, "repository", "onnx/encoder_model.onnx onnx/decoder_model_merged.onnx").text), 0);
    expect_refusal(".", HG_INVALID, "several ONNX files");
    test_checkpoint_write(".", &(test_checkpoint){.architecture = "WhisperForConditionalGeneration"});
    assert_int_equal(unlink("model.safetensors"), 0);
    expect_location(".", "./onnx", "repository");
    expect_companions(".", ".");
    expect_location("onnx/encoder_model.onnx", "onnx/encoder_model.onnx", "encoder_model");
    scratch_write(".", "config.json", "{\"model_type\": \"t5\"}");
    expect_refusal(".", HG_INVALID, "several ONNX files");
}

static void prefers_a_checkpoint_that_can_be_built(void **state) {
    assert_int_equal(chdir(make_folder(*state, "both", "onnx/model.onnx onnx/tokenizer.json").text), 0);
    test_checkpoint_write(".", &(test_checkpoint){0});
    expect_location("../both", "../both/model.safetensors", "both");
    expect_location("model.safetensors", "model.safetensors", "both");
    expect_companions("model.safetensors", ".");
    test_checkpoint_write(".", &(test_checkpoint){.config = "{'hidden_act': 'novel'}"});
    expect_location(".", "./onnx/model.onnx", "both");
    assert_int_equal(remove("onnx/model.onnx"), 0);
    expect_refusal(".", HG_UNSUPPORTED, "hidden_act");
}

static void finds_the_companions_of_an_export(void **state) {
    assert_int_equal(chdir(*state), 0);
    make_folder(".", "above", "tokenizer.json onnx/model.onnx onnx/tokenizer.json");
    expect_companions("above", "above");
    expect_companions("above/onnx", "above");
    expect_companions("above/onnx/model.onnx", "above");
    make_folder(".", "beside", "onnx/model.onnx onnx/tokenizer.json");
    expect_companions("beside", "beside/onnx");
    expect_companions("beside/onnx/model.onnx", "beside/onnx");
    make_folder(".", "pictures", "preprocessor_config.json onnx/model.onnx");
    expect_companions("pictures/onnx/model.onnx", "pictures");
    make_folder(".", "own", "tokenizer.json cpu/model.onnx cpu/tokenizer.json");
    expect_companions("own", "own/cpu");
    make_folder(".", "versions", "tokenizer.json 1/model.onnx");
    expect_companions("versions", "versions");
}

static void explains_what_it_cannot_choose(void **state) {
    expect_refusal(make_folder(*state, "empty", "").text, HG_NOT_FOUND, "empty: it has no .onnx file");
    expect_refusal(make_folder(*state, "checkpoint", "model.safetensors").text, HG_NOT_FOUND, "holds only weights");
    expect_refusal(make_folder(*state, "old", "config.json pytorch_model.bin").text, HG_NOT_FOUND, "is a pickle");
    expect_refusal(make_folder(*state, "lora", "adapter_model.safetensors").text, HG_NOT_FOUND, "is an adapter");
    expect_refusal(make_folder(*state, "ggml", "q4_0.gguf").text, HG_NOT_FOUND, "q4_0.gguf is a GGUF file");
    expect_refusal(make_folder(*state, "pair", "encoder.onnx decoder.onnx").text, HG_INVALID,
                   "name one: decoder.onnx, encoder.onnx");
    assert_int_equal(chdir(*state), 0);
    expect_refusal("absent.onnx", HG_NOT_FOUND, "absent.onnx: no such file");
    expect_refusal("owner/name", HG_NOT_FOUND, "write hf:owner/name");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(chooses_in_a_folder, scratch_create, scratch_remove),
        scratch_test(takes_the_two_files_of_whisper_as_one_model),
        cmocka_unit_test_setup_teardown(names_files_and_the_current_folder, scratch_create, scratch_remove),
        scratch_test(prefers_a_checkpoint_that_can_be_built),
        scratch_test(finds_the_companions_of_an_export),
        cmocka_unit_test_setup_teardown(explains_what_it_cannot_choose, scratch_create, scratch_remove),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
