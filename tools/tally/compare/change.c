/*
 * The interval is Fieller's for the ratio r of two means, with Welch's degrees of freedom. It holds
 * every r for which
 *
 *     |B - r A| <= t sqrt(var(B) + r^2 var(A)) + bound(B) + r bound(A)
 *
 * An error bound is the same in every run, so repeating does not shrink it, and it is added whole.
 */
#include "change.h"

#include <gsl/gsl_cdf.h>
#include <math.h>

/* A mean, the variance of that mean, and how far it may be off besides. */
struct term {
    double mean, variance, bound;
};

void estimate_add(struct estimate *estimate, double value, double bound, double scaled)
{
    double distance = value - estimate->mean;

    estimate->runs++;
    estimate->mean += distance / estimate->runs;
    estimate->squares += distance * (value - estimate->mean);
    estimate->bound += (bound - estimate->bound) / estimate->runs;
    estimate->scaled += (scaled - estimate->scaled) / estimate->runs;
}

/*
 * A single run is taken to vary as the other side's runs do. The error of scaling shows in the
 * spread of the runs; where there is none, nothing vouches for the part that was not counted.
 */
static struct term term_of(const struct estimate *own, const struct estimate *other)
{
    const struct estimate *spread = own->runs > 1 ? own : other;
    double variance = spread->runs > 1 ? spread->squares / (spread->runs - 1) : 0;

    return (struct term){own->mean, variance / own->runs,
                         own->bound + (own->squares > 0 ? 0 : own->scaled)};
}

/* Welch and Satterthwaite's. */
static double degrees_of_freedom(double variance_a, unsigned runs_a, double variance_b,
                                 unsigned runs_b)
{
    double share = variance_a / (variance_a + variance_b);

    if (runs_a == 1 || runs_b == 1)
        return runs_a + runs_b - 2;
    return 1 / (share * share / (runs_a - 1) + (1 - share) * (1 - share) / (runs_b - 1));
}

/* The least ratio of the two that the interval holds. */
static double least_ratio(struct term above, struct term below, double t)
{
    double top = above.mean - above.bound, bottom = below.mean + below.bound;
    double excess = top * top - t * t * above.variance;

    if (top <= 0 || excess <= 0)
        return 0;
    if (above.variance + below.variance == 0)
        return top / bottom;
    return excess /
           (top * bottom + t * sqrt(above.variance * bottom * bottom + below.variance * excess));
}

static enum verdict judge(const struct change *change, bool is_exact)
{
    if (change->percent == 0 && is_exact)
        return VERDICT_SAME;
    if (change->low <= 0 && change->high >= 0)
        return VERDICT_NOISE;
    if (!change->has_spread)
        return VERDICT_ONE_RUN;
    return change->percent > 0 ? VERDICT_HIGHER : VERDICT_LOWER;
}

struct change change_between(const struct estimate *a, const struct estimate *b, double confidence)
{
    struct term before = term_of(a, b), after = term_of(b, a);
    struct change change = {.has_spread = a->runs > 1 || b->runs > 1};
    double ratio = a->mean > 0 && b->mean > 0 ? b->mean / a->mean : 1, t = 0;
    bool varies = before.variance + after.variance > 0;
    bool is_exact = !varies && before.bound + after.bound == 0;

    if (varies)
        t = gsl_cdf_tdist_Qinv(
            (100 - confidence) / 200,
            degrees_of_freedom(ratio * ratio * before.variance, a->runs, after.variance, b->runs));
    change.percent = a->mean == b->mean ? 0 : fmax(100 * (b->mean - a->mean) / a->mean, -100);
    change.low = is_exact ? change.percent : 100 * (least_ratio(after, before, t) - 1);
    change.high = is_exact ? change.percent : 100 * (1 / least_ratio(before, after, t) - 1);
    change.verdict = judge(&change, is_exact);
    return change;
}
