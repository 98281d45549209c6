/* Reading the replies of /v1. In an expected JSON text, ' stands for ". Every value lives until test_forget_replies. */
#pragma once

#include <jansson.h>

#include "tests/check.h"
#include "tests/server/http/client.h"

/* The body, which must be strict JSON, whatever the status. */
json_t *test_document(test_reply reply);
/* The same for a 200. */
json_t *test_answer(test_reply reply);
/* A stream's events, in an array. Unnamed ones must end with [DONE]; a named one must have its name as its type. */
json_t *test_events(test_reply reply);
void test_forget_replies(void);

/* By a path such as "choices.0.text", in which -1 is an array's last item. NULL if there is nothing there. */
json_t *test_at(const json_t *value, const char *path);
const char *test_string_at(const json_t *value, const char *path);
/* What each item of an array has at the path, leaving out nulls. */
json_t *test_each(const json_t *items, const char *path);
/* The strings, or the arrays, that each item has at the path, end to end. */
json_t *test_joined(const json_t *items, const char *path);
/* The items that have that JSON value at the path. */
json_t *test_those_with(const json_t *items, const char *path, const char *expected);

void expect_json(const json_t *value, const char *expected);
void expect_same_json(const json_t *value, const json_t *expected);
/* An error in OpenAI's shape. `param` may be NULL. */
void expect_refusal(test_reply reply, int status, const char *param, const char *words);
