/* Keeps a pool's threads off each other's CPUs. Linux often wakes a worker on its waker's CPU and can leave the two
 * there for hundreds of milliseconds, which halves their speed.
 *
 * The allowed CPUs are dealt into one seat for each thread. Workers are confined to theirs, within which the kernel
 * still chooses. The caller is not confined: when it turns up in a worker's seat, that worker takes the one it left.
 * With more threads than CPUs, nobody is confined. */
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdint.h>

typedef struct {
    int count, callers;
    int16_t seat_of_cpu[CPU_SETSIZE]; /* -1 for one that is not dealt */
    pthread_t workers[CPU_SETSIZE];   /* by seat */
} hg_seats;

/* Deals the calling thread's CPUs. The caller has seat 0. */
void hg_seats_init(hg_seats *seats, int threads);
void hg_seats_assign(hg_seats *seats, int seat, pthread_t worker);
/* Costs a few nanoseconds unless the caller has moved. */
void hg_seats_follow_caller(hg_seats *seats);
