/* The real routes, in the test's own process, over a model that says what it is told to: the linker puts this file
 * between the routes and the service's queue and ledger. It serves tests/support/checkpoint_writer.h's decoder as "m",
 * the same without a chat template as "base", its encoder as "bert", and a CTC model as "ears". In
 * "marked", SAY_SPECIAL is [TOOL_CALLS], which the template puts before a list of calls. */
#pragma once

#include "server/service.h"
#include "tests/server/openai/replies.h"
#include "tests/support/checkpoint_writer.h"

#define SAY_SPECIAL "\1" /* <|im_start|> */

typedef struct {
    /* What the next requests get. Each byte is a token, with a log-probability of -0.5; the likeliest are then "A" at
     * -1, "B" at -2 and so on. An end token follows. */
    const char *text;
    const hg_segment *segments; /* for a recording, which is read to its end; the last has no text */
    size_t fails_after;         /* so many tokens or segments, with `failure` */
    hg_status failure;
    bool refuses_row;

    /* What the last one left: */
    hg_sequence sequence;  /* its last, without what it points to */
    char prompt[16 << 10]; /* that one's */
    hg_token_value first_bias;
    int row_status;
} test_script;

extern test_script script;

/* For a group of tests. */
int scripted_start(void **state);
int scripted_stop(void **state);
/* Forgets the replies and the script, and fails unless the requests have given back all their memory. */
int scripted_reset(void **state);
#define SCRIPTED_TEST(name) cmocka_unit_test_teardown(name, scripted_reset)

hg_memory_budget *scripted_budget(void);

test_reply scripted_send(const char *method_and_path, const char *headers, const char *body, size_t bytes);
/* Posts {"model":"m", MEMBERS} to /v1/ROUTE. In the members, ' stands for ". */
test_reply scripted_post(const char *route, const char *format, ...) HG_PRINTF(2, 3);
