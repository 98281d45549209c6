#include "models/ops/selection/ranking.h"

enum { FIRST_RUN = 8, SCAN_COST = 16, MERGE_COST = 64 };

static void sort_by_insertion(hg_ranked *items, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        const hg_ranked item = items[i];
        int64_t at = i;
        for (; at > 0 && items[at - 1].key > item.key; at--) items[at] = items[at - 1];
        items[at] = item;
    }
}

static void merge(const hg_ranked *from, int64_t middle, int64_t end, hg_ranked *to) {
    int64_t left = 0, right = middle;
    while (left < middle && right < end) {
        /* Arithmetic rather than a branch, which would be mispredicted every other time. */
        const int64_t takes_right = from[right].key < from[left].key;
        *to++ = from[left + ((right - left) & -takes_right)];
        right += takes_right;
        left += 1 - takes_right;
    }
    while (left < middle) *to++ = from[left++];
    while (right < end) *to++ = from[right++];
}

void hg_ranked_sort(hg_ranked *items, int64_t count, hg_pulse *pulse) {
    for (int64_t first = 0; first < count && hg_pulse_spend(pulse, FIRST_RUN * MERGE_COST); first += FIRST_RUN)
        sort_by_insertion(items + first, hg_min(FIRST_RUN, count - first));
    hg_ranked *from = items;
    for (int64_t run = FIRST_RUN; run < count && hg_pulse_spend(pulse, 0); run *= 2) {
        hg_ranked *to = from == items ? items + count : items;
        for (int64_t first = 0; first < count; first += 2 * run) {
            merge(from + first, hg_min(run, count - first), hg_min(2 * run, count - first), to + first);
            hg_pulse_spend(pulse, 2 * run * MERGE_COST);
        }
        from = to;
    }
    if (from != items) memcpy(items, from, count * sizeof *items);
}

/* Candidates gather until there are 2k. Then the best k stay, and the last of them sets the bar. */
int64_t hg_rank_best(const hg_contest *contest, int64_t k, hg_ranked *out) {
    const hg_contest c = *contest;
    const uint64_t flip = c.wants_largest ? UINT64_MAX : 0;
    const float *floats = c.x->type == HG_F32 ? c.x->data : NULL;
    uint64_t bar = c.bar;
    int64_t count = 0;
    for (int64_t i = 0, at = c.start; i < c.length; i++, at += c.stride) {
        const uint64_t key = (floats ? hg_real_key(floats[at]) : hg_element_key(c.x, at)) ^ flip;
        if (key > bar) continue;
        out[count++] = (hg_ranked){key, i};
        if (count < 2 * k) continue;
        hg_ranked_sort(out, count, c.pulse);
        count = k;
        if (out[k - 1].key == 0) break;
        bar = out[k - 1].key - 1;
    }
    hg_pulse_spend(c.pulse, c.length * SCAN_COST);
    hg_ranked_sort(out, count, c.pulse);
    return hg_min(count, k);
}

int64_t hg_ranked_search(const hg_ranked *items, int64_t count, uint64_t key) {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
        const int64_t middle = (low + high) / 2;
        if (items[middle].key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
