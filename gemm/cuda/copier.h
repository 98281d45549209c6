/* Large copies within the host's memory, on several threads: one alone is far slower than a card's bus. */
#pragma once

#include "base/status.h"

/* Safe from any thread. */
typedef struct hg_copier hg_copier;

HG_MUST_CHECK hg_status hg_copier_create(hg_copier **out, hg_error *err);
void hg_copier_destroy(hg_copier *copier);
/* As memcpy. */
void hg_copier_copy(hg_copier *copier, void *to, const void *from, size_t bytes);
