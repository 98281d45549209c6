/* A power of two is halved again and again. Any other length is Bluestein's convolution with a chirp, done by two such
 * transforms. A table holds half a turn of roots, and then perhaps the chirp and the transform of its conjugate. */
#include "models/ops/layers/fft.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

enum { PRODUCT_COST = 32, SWAP_COST = 128, ROOT_COST = 256, RUN_BUTTERFLIES = 4096 };

static bool is_power_of_two(int64_t n) { return (n & (n - 1)) == 0; }
static hg_complex conjugate(hg_complex z) { return (hg_complex){z.real, -z.imaginary}; }

static hg_complex times(hg_complex a, hg_complex b) {
    return (hg_complex){a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

/* So many `parts` of a turn, clockwise. */
static hg_complex root(int64_t count, int64_t parts) {
    const double angle = 2 * M_PI * (double)count / (double)parts;
    return (hg_complex){cos(angle), -sin(angle)};
}

int64_t hg_fft_room(int64_t length) {
    int64_t room = 1;
    while (room < (is_power_of_two(length) ? length : 2 * length - 1)) room *= 2;
    return room;
}

int64_t hg_fft_table_size(int64_t length) {
    const int64_t room = hg_fft_room(length);
    return room == length ? room / 2 + 1 : room / 2 + length + room;
}

static void reverse_bits(int64_t room, hg_complex *data, hg_pulse *pulse) {
    for (int64_t i = 1, mirrored = 0; i < room && hg_pulse_spend(pulse, SWAP_COST); i++) {
        mirrored ^= room - (room >> (__builtin_ctzll((uint64_t)i) + 1));
        if (i >= mirrored) continue;
        const hg_complex held = data[i];
        data[i] = data[mirrored];
        data[mirrored] = held;
    }
}

/* Of so many neighbours from `low` on, each with the one `half` further. */
static void cross(hg_complex *low, int64_t half, int64_t count, const hg_complex *roots, int64_t stride) {
    for (int64_t i = 0; i < count; i++) {
        const hg_complex even = low[i], odd = times(low[half + i], roots[i * stride]);
        low[i] = (hg_complex){even.real + odd.real, even.imaginary + odd.imaginary};
        low[half + i] = (hg_complex){even.real - odd.real, even.imaginary - odd.imaginary};
    }
}

static void transform(int64_t room, const hg_complex *roots, hg_complex *data, hg_pulse *pulse) {
    reverse_bits(room, data, pulse);
    const int64_t run = hg_min(room / 2, RUN_BUTTERFLIES);
    for (int64_t half = 1, stride = room / 2; half < room; half *= 2, stride /= 2) {
        const int64_t count = hg_min(half, run);
        for (int64_t first = 0; first < room / 2 && hg_pulse_spend(pulse, run * PRODUCT_COST); first += run) {
            const int64_t turn = first & (half - 1);
            for (int64_t i = first; i < first + run; i += count)
                cross(data + 2 * i - turn, half, count, roots + turn * stride, stride);
        }
    }
}

void hg_fft_fill_table(int64_t length, hg_complex *table, hg_pulse *pulse) {
    const int64_t room = hg_fft_room(length);
    for (int64_t i = 0; i < room / 2 && hg_pulse_spend(pulse, ROOT_COST); i++) table[i] = root(i, room);
    if (room == length) return;
    hg_complex *chirp = table + room / 2, *filter = memset(chirp + length, 0, room * sizeof *filter);
    for (int64_t i = 0; i < length && hg_pulse_spend(pulse, ROOT_COST); i++) {
        chirp[i] = root(i * i % (2 * length), 2 * length);
        filter[i] = filter[(room - i) % room] = times(conjugate(chirp[i]), (hg_complex){1 / (double)room, 0});
    }
    transform(room, table, filter, pulse);
}

void hg_fft(int64_t length, const hg_complex *table, hg_complex *data, hg_pulse *pulse) {
    const int64_t room = hg_fft_room(length);
    if (room == length) {
        transform(room, table, data, pulse);
        return;
    }
    const hg_complex *chirp = table + room / 2, *filter = chirp + length;
    for (int64_t i = 0; i < room; i++) data[i] = i < length ? times(data[i], chirp[i]) : (hg_complex){0};
    transform(room, table, data, pulse);
    for (int64_t i = 0; i < room; i++) data[i] = conjugate(times(data[i], filter[i]));
    transform(room, table, data, pulse);
    for (int64_t i = 0; i < length; i++) data[i] = times(conjugate(data[i]), chirp[i]);
}
