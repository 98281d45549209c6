#include "base/seats.h"

void hg_seats_init(hg_seats *seats, int threads) {
    cpu_set_t allowed;
    seats->count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 && threads <= CPU_COUNT(&allowed) ? threads : 0;
    seats->callers = 0;
    for (int cpu = 0, dealt = 0; cpu < CPU_SETSIZE; cpu++)
        seats->seat_of_cpu[cpu] = (int16_t)(seats->count && CPU_ISSET(cpu, &allowed) ? dealt++ % threads : -1);
}

void hg_seats_assign(hg_seats *seats, int seat, pthread_t worker) {
    if (seat >= seats->count) return;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (seats->seat_of_cpu[cpu] == seat) CPU_SET(cpu, &cpus);
    seats->workers[seat] = worker;
    /* If this is refused, the worker runs where it did. */
    pthread_setaffinity_np(worker, sizeof cpus, &cpus);
}

void hg_seats_follow_caller(hg_seats *seats) {
    unsigned cpu = sched_getcpu();
    int seat = cpu < CPU_SETSIZE ? seats->seat_of_cpu[cpu] : -1;
    if (seat < 0 || seat == seats->callers) return;
    hg_seats_assign(seats, seats->callers, seats->workers[seat]);
    seats->callers = seat;
}
