/* The BLAS that the program would call if this library were not there. */
#pragma once

#include <stdatomic.h>

/* Ready once `name` is set and the rest is zero. */
typedef struct {
    const char *name;
    _Atomic(void *) address;
    atomic_ullong searched_loads; /* how many objects had ever been loaded when a search last failed */
} hg_blas_own;

/* NULL if no loaded library has it. One that has it is kept from being unloaded. Safe from any thread. */
void *hg_blas_own_find(hg_blas_own *routine);
