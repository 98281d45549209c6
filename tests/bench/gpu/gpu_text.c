/* Times a decoder through the real server on the first card, over HTTP, with greedy sampling.
 * usage: gpu_text MODULE CHECKPOINT PRECISION... */
#include "tests/bench/gpu/power.h"
#include "tests/server/end_to_end/program.h"
#include "tests/support/module.h"

enum { MOST_STREAMS = 32, LONGEST_PROMPT = 2048, USED_IDS = 256 };

typedef struct {
    int streams, prompt_tokens, new_tokens;
} workload;

static const workload workloads[] = {
    {1, 512, 1}, {1, LONGEST_PROMPT, 1}, {1, 16, 128}, {8, 16, 128}, {MOST_STREAMS, 16, 128}};

typedef struct {
    hg_meter *meter;
    const char *checkpoint, *precision;
    test_program *program;
    workload work;
    uint32_t random;
} bench;

/* Each prompt is new, so none is found in the cache. */
static int ask(bench *b) {
    char prompt[LONGEST_PROMPT * sizeof "255,"], *body;
    for (int i = 0, length = 0; i < b->work.prompt_tokens; i++) {
        b->random = b->random * 1664525u + 1013904223u;
        length += snprintf(prompt + length, sizeof prompt - length, "%s%u", i ? "," : "", (b->random >> 16) % USED_IDS);
    }
    const int bytes =
        asprintf(&body, "{\"model\":\"m\",\"temperature\":0,\"ignore_eos\":true,\"max_tokens\":%d,\"prompt\":[%s]}",
                 b->work.new_tokens, prompt);
    assert_true(bytes > 0);
    const int socket = test_connect(b->program->port);
    test_send(socket, "POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s", bytes, body);
    free(body);
    return socket;
}

static void run_round(void *context) {
    bench *b = context;
    const int streams = b->work.streams;
    int sockets[MOST_STREAMS];
    char usage[64];
    snprintf(usage, sizeof usage, "\"completion_tokens\":%d,", b->work.new_tokens);
    for (int i = 0; i < streams; i++) sockets[i] = ask(b);
    for (int i = 0; i < streams; i++) {
        const test_reply reply = test_program_receive(b->program, sockets[i]);
        expect_reply(reply, 200, usage);
        assert_non_null(strstr(test_header(&reply, "Helmgemm-Plan"), "cuda:0"));
    }
}

static void times_each_workload(void **state) {
    bench *b = *state;
    char argument[PATH_MAX];
    snprintf(argument, sizeof argument, "m=%s", b->checkpoint);
    assert_int_equal(test_program_create((void **)&b->program), 0);
    test_program_start(b->program, (const char *[]){argument, "--device", "cuda:0", "--precision", b->precision,
                                                    "--threads", "8", "--max-cache", "1G", NULL});
    for (size_t i = 0; i < HG_COUNT(workloads); i++) {
        const workload work = b->work = workloads[i];
        for (int warming = 0; warming < 2; warming++) run_round(b);
        const bench_power power = bench_measure_power(b->meter, run_round, b);
        const bool is_prefill = work.new_tokens == 1;
        const double rate = work.streams * (is_prefill ? work.prompt_tokens : work.new_tokens) / power.seconds_each;
        printf("%-4s %-7s %2d x %4d tokens: %7.0f a second, %6.2f mJ each at %.0f W\n", b->precision,
               is_prefill ? "prefill" : "decode", work.streams, is_prefill ? work.prompt_tokens : work.new_tokens, rate,
               1e3 * power.watts / rate, power.watts);
    }
    assert_int_equal(test_program_destroy((void **)&b->program), 0);
}

int main(int count, char **words) {
    if (count < 4) {
        fputs("usage: gpu_text MODULE CHECKPOINT PRECISION...\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    setenv("HELMGEMM_CUDA_MODULE", words[1], true);
    hg_device *card;
    test_open_module(words[1], &card, 1);
    int failures = 0;
    for (int i = 3; i < count; i++) {
        bench b = {.meter = card->meter, .checkpoint = words[2], .precision = words[i]};
        hg_precision precision;
        if (hg_precision_parse(words[i], &precision) && !hg_device_has(card, precision)) continue;
        const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(times_each_workload, &b)};
        failures += cmocka_run_group_tests(tests, NULL, NULL);
    }
    card->ops->destroy(card);
    return failures > 0;
}
