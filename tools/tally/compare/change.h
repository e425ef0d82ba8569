/* How much a mean has changed between two sets of runs, and how sure that is. For any thread. */
#pragma once

#include <stdbool.h>

/* One figure over the runs of one side. Start with a zeroed one. */
struct estimate {
    unsigned runs;
    double mean, squares; /* the second sums the squared distances from the first */
    double bound;         /* the mean of the runs' error bounds */
    double scaled;        /* the mean of what scaling has added to a multiplexed count */
};

enum verdict {
    VERDICT_SAME,
    VERDICT_NOISE,
    VERDICT_HIGHER,
    VERDICT_LOWER,
    VERDICT_ONE_RUN, /* it passes the error bounds, but nothing shows how much runs vary */
};

/* All are in percent of A, from -100 up to infinity. */
struct change {
    double percent, low, high;
    bool has_spread; /* if not, `low` and `high` allow only for the error bounds */
    enum verdict verdict;
};

void estimate_add(struct estimate *estimate, double value, double bound, double scaled);

/* Each needs a run. `confidence` is in percent. */
struct change change_between(const struct estimate *a, const struct estimate *b, double confidence);
