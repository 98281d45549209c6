#include "policy/error/evidence.h"

#include <math.h>

enum { LEAST_COUNT = 4 };

void hg_evidence_add(hg_evidence *evidence, const hg_deviation *deviation) {
    for (hg_part part = 0; part < HG_PART_COUNT; part++) {
        if (!deviation->has[part]) continue;
        const double error = isnan(deviation->errors[part]) ? INFINITY : deviation->errors[part];
        evidence->parts[part].count++;
        for (int power = 1; power <= 3; power++) evidence->parts[part].sums[power - 1] += pow(error, power);
    }
}

double hg_evidence_mean(const hg_evidence *evidence) {
    double worst = 0;
    for (const struct hg_error_sums *part = evidence->parts; part < evidence->parts + HG_PART_COUNT; part++)
        if (part->count > 0) worst = fmax(worst, part->sums[0] / part->count);
    return worst;
}

/* Fisher's series for the 99% point of Student's distribution. */
static double student_point(double freedom) {
    const double z = 2.3263479, s = z * z;
    const double terms[] = {1, (s + 1) / 4, ((5 * s + 16) * s + 3) / 96, (((3 * s + 19) * s + 17) * s - 15) / 384,
                            ((((79 * s + 776) * s + 1482) * s - 1920) * s - 945) / 92160};
    double sum = 0;
    for (int power = 0; power < 5; power++) sum += terms[power] / pow(freedom, power);
    return z * sum;
}

/* A few large errors make the mean, and a sample that lacks them has a low mean and a low spread at once. The first
 * term of the Edgeworth expansion allows for that. Such a sample hides its skew too, so a gamma
 * distribution's is the least that is believed. */
static double bound_of(const struct hg_error_sums *part, double times) {
    const double count = part->count * times, mean = part->sums[0] / part->count;
    if (part->count < 2 || count < LEAST_COUNT || !isfinite(part->sums[2])) return INFINITY;
    const double variance = part->sums[1] / part->count - mean * mean;
    if (variance <= 1e-9 * mean * mean) return mean;
    const double third = part->sums[2] / part->count - 3 * mean * variance - mean * mean * mean;
    const double skew = fmax(third / pow(variance, 1.5), 2 * sqrt(variance) / mean), point = student_point(count - 1);
    const double spread = sqrt(variance * part->count / (part->count - 1) / count);
    return mean + spread * (point + skew * (2 * point * point + 1) / (6 * sqrt(count)));
}

double hg_evidence_foreseen_bound(const hg_evidence *evidence, double times) {
    double worst = bound_of(&evidence->parts[HG_PART_FIRST], times);
    if (evidence->parts[HG_PART_GENERATED].count > 0)
        worst = fmax(worst, bound_of(&evidence->parts[HG_PART_GENERATED], times));
    return worst;
}

double hg_evidence_bound(const hg_evidence *evidence) { return hg_evidence_foreseen_bound(evidence, 1); }
