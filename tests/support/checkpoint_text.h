/* JSON for tiny checkpoints, and their files that are about text. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Takes the document. */
void test_json_write(const char *folder, const char *name, json_t *document);

/* Sets the members of a JSON object, given as text in which single quotes stand for double ones. */
void test_json_override(json_t *object, const char *members);

void test_checkpoint_write_text(const char *folder, bool is_decoder, bool has_token_types);
