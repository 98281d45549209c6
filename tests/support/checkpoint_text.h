/* The files of a tiny checkpoint that are about text. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Takes the document. */
void test_json_write(const char *folder, const char *name, json_t *document);

void test_checkpoint_write_text(const char *folder, bool is_decoder, bool has_token_types);
