/* Which calls go to the server, and sending them there. Safe from any thread, and in the child of a fork. */
#pragma once

#include "clients/blas/product.h"

bool hg_blas_is_worth_sending(const hg_blas_product *product);
/* True if the server computed it. Otherwise c is untouched. */
bool hg_blas_offload(const hg_blas_product *product);
