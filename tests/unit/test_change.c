/* Links: -Itools/tally tools/tally/compare/change.c -lgsl -lgslcblas -lm */
/* The intervals of `tally compare` hold the truth as often as they claim to. */
#include "guest_test.h"

#include <math.h>

#include "compare/change.h"

#define TRIALS 4000
#define MEAN   1e6

/* Three and a half standard errors of a rate of 95% over that many trials. */
#define RATE_TOLERANCE 1.2

/* How the runs of one side come about. All but `runs` are shares of MEAN. */
struct source {
    unsigned runs;
    double mean, deviation, bias, bound;
};

static double uniform(void)
{
    return ((double)(random_word() >> 11) + 1) / (double)BIT(53);
}

static double normal(void)
{
    return sqrt(-2 * log(uniform())) * cos(2 * M_PI * uniform());
}

static struct estimate draw(struct source source)
{
    struct estimate estimate = {0};

    for (unsigned i = 0; i < source.runs; i++)
        estimate_add(&estimate, MEAN * (source.mean + source.bias + source.deviation * normal()),
                     MEAN * source.bound, 0);
    return estimate;
}

/* In percent of the trials. */
struct rates {
    double covered, noise, higher;
};

static struct rates rates_of(struct source a, struct source b, double confidence)
{
    double truth = 100 * (b.mean / a.mean - 1);
    struct rates rates = {0};

    for (unsigned i = 0; i < TRIALS; i++) {
        struct estimate before = draw(a), after = draw(b);
        struct change change = change_between(&before, &after, confidence);

        assert_true(change.low <= change.percent && change.percent <= change.high);
        rates.covered += 100.0 / TRIALS * (change.low <= truth && truth <= change.high);
        rates.noise += 100.0 / TRIALS * (change.verdict == VERDICT_NOISE);
        rates.higher += 100.0 / TRIALS * (change.verdict == VERDICT_HIGHER);
    }
    return rates;
}

static void the_interval_covers_the_truth_at_its_rate(void **state)
{
    static const struct source pairs[][2] = {
        {{5, 1, 0.01, 0, 0}, {5, 1.03, 0.01, 0, 0}},  {{5, 1, 0.002, 0, 0}, {20, 0.9, 0.05, 0, 0}},
        {{20, 1, 0.002, 0, 0}, {4, 1.1, 0.05, 0, 0}}, {{10, 1, 0.2, 0, 0}, {10, 3, 0.3, 0, 0}},
        {{5, 1, 0, 0, 0}, {2, 1.5, 0.01, 0, 0}},      {{1, 1, 0.01, 0, 0}, {5, 1.02, 0.01, 0, 0}},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        double usual = rates_of(pairs[i][0], pairs[i][1], 95).covered;
        double strict = rates_of(pairs[i][0], pairs[i][1], 99).covered;

        print_message("%u and %u runs: %.1f%% and %.1f%%\n", pairs[i][0].runs, pairs[i][1].runs,
                      usual, strict);
        assert_true(fabs(usual - 95) < RATE_TOLERANCE);
        assert_true(fabs(strict - 99) < RATE_TOLERANCE / 2);
    }
}

/* With very few runs Welch's approximation errs on the safe side. */
static void a_against_a_is_noise(void **state)
{
    (void)state;
    for (unsigned runs = 2; runs <= 16; runs *= 2) {
        struct source source = {runs, 1, 0.02, 0, 0};
        struct estimate one = draw(source);
        double noise = rates_of(source, source, 95).noise;

        print_message("%u runs: %.1f%%\n", runs, noise);
        assert_true(noise > 95 - RATE_TOLERANCE && (runs < 8 || noise < 95 + RATE_TOLERANCE));
        assert_int_equal(change_between(&one, &one, 95).verdict, VERDICT_NOISE);
    }
}

static void a_clear_rise_is_found(void **state)
{
    (void)state;
    assert_true(
        rates_of((struct source){5, 1, 0.01, 0, 0}, (struct source){5, 1.04, 0.01, 0, 0}, 95)
            .higher > 99);
}

static void a_bias_within_the_error_bound_is_covered_however_many_runs(void **state)
{
    struct source a = {30, 1, 0.01, -0.02, 0.02}, b = {30, 1, 0.01, 0.02, 0.02};

    (void)state;
    assert_true(rates_of(a, b, 95).noise > 95);
    a.bound = b.bound = 0;
    assert_true(rates_of(a, b, 95).noise < 1);
}

static struct change between(struct estimate a, struct estimate b)
{
    return change_between(&a, &b, 95);
}

/* Against an exact 100, the runs 109, 110 and 111 give Student's interval, with t = 4.302653. */
static void a_known_interval(void **state)
{
    struct change change =
        between((struct estimate){3, 100, 0, 0, 0}, (struct estimate){3, 110, 2, 0, 0});

    (void)state;
    assert_true(fabs(change.low - (10 - 4.302653 / sqrt(3))) < 1e-5);
    assert_true(fabs(change.high - (10 + 4.302653 / sqrt(3))) < 1e-5);
}

static void single_runs_zeros_and_scaled_counts(void **state)
{
    const struct estimate one = {1, 100, 0, 0, 0}, zero = {3, 0, 0, 0, 0},
                          exact = {3, 100, 0, 0, 0};

    (void)state;
    assert_int_equal(between(one, (struct estimate){1, 150, 0, 0, 0}).verdict, VERDICT_ONE_RUN);
    assert_int_equal(between(one, (struct estimate){1, 103, 0, 3, 0}).verdict, VERDICT_NOISE);
    assert_int_equal(between(one, one).verdict, VERDICT_SAME);
    assert_int_equal(between(zero, zero).verdict, VERDICT_SAME);
    assert_true(isinf(between(zero, exact).low) && between(exact, zero).high == -100);
    assert_int_equal(between(exact, (struct estimate){3, 101, 0, 0, 0}).verdict, VERDICT_HIGHER);
    /* Runs that are all alike say nothing of the half that was not counted. */
    assert_int_equal(between(exact, (struct estimate){3, 130, 0, 0, 65}).verdict, VERDICT_NOISE);
    assert_int_equal(between(exact, (struct estimate){3, 130, 2, 0, 65}).verdict, VERDICT_HIGHER);
}

/* GSL aborts where its search for a quantile fails. */
static void any_figures_give_an_interval(void **state)
{
    static const double confidences[] = {50, 80, 95, 99, 99.9, 99.99};

    (void)state;
    for (unsigned i = 0; i < 20000; i++) {
        struct estimate sides[2];
        struct change change;

        for (unsigned side = 0; side < 2; side++) {
            double mean = random_below(8) ? pow(10, 19 * uniform()) : 0;
            unsigned runs = 1 + random_below(random_below(4) ? 4 : 10000);

            sides[side] =
                (struct estimate){runs, mean, runs > 1 ? mean * mean * pow(10, -6 * uniform()) : 0,
                                  random_below(2) * mean * uniform(), 0};
        }
        change = change_between(&sides[0], &sides[1], confidences[i % ARRAY_SIZE(confidences)]);
        assert_true(-100 <= change.low && change.low <= change.high);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_interval_covers_the_truth_at_its_rate),
        cmocka_unit_test(a_against_a_is_noise),
        cmocka_unit_test(a_clear_rise_is_found),
        cmocka_unit_test(a_bias_within_the_error_bound_is_covered_however_many_runs),
        cmocka_unit_test(a_known_interval),
        cmocka_unit_test(single_runs_zeros_and_scaled_counts),
        cmocka_unit_test(any_figures_give_an_interval),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
