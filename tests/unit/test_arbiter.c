/* Links: pmu/arbiter.c pmu/plan.c */
#include "guest_test.h"
#include "pmu/arbiter.h"

#define MAX_REQUESTS 8
#define FOUR         0xf

struct party {
    struct client client;
    struct event_request requests[MAX_REQUESTS];
    unsigned counted[MAX_REQUESTS]; /* in how many slices */
    bool admitted;
};

static struct arbiter arbiter;
static struct plan plan;
static struct party parties[5], report;

static int reset(void **state)
{
    (void)state;
    arbiter = (struct arbiter){.report.requests = report.requests};
    plan = (struct plan){0};
    report = (struct party){0};
    memset(parties, 0, sizeof(parties));
    return 0;
}

static struct event_request event(uint64_t code, counter_mask counters)
{
    return (struct event_request){.selector = code | EVTSEL_LEVELS, .counters = counters};
}

static struct event_request *want(struct party *party, uint64_t code, counter_mask counters)
{
    party->client.requests = party->requests;
    party->requests[party->client.request_count] = event(code, counters);
    return &party->requests[party->client.request_count++];
}

static void want_several(struct party *party, uint64_t first_code, unsigned count, bool grouped)
{
    for (unsigned i = 0; i < count; i++)
        want(party, first_code + i, FOUR)->joins_group = grouped && i;
}

static void want_to_own(struct party *party, uint64_t code, counter_mask counters)
{
    want(party, code, counters)->owned = true;
    party->client.needs_all = true;
}

static const char *admit(struct party *party)
{
    const char *error = arbiter_add_client(&arbiter, &party->client);

    party->admitted = !error;
    return error;
}

static void assert_refused(struct party *party, const char *words)
{
    const char *error = admit(party);

    assert_non_null(error);
    assert_non_null(strstr(error, words));
}

static void dismiss(struct party *party)
{
    arbiter_remove_client(&arbiter, &party->client);
    party->admitted = false;
}

static bool is_counted(const struct event_request *request)
{
    return plan_find(&plan, request) >= 0;
}

static unsigned counter_of(const struct event_request *request)
{
    assert_true(is_counted(request));
    return plan.slots[plan_find(&plan, request)].counter;
}

static void assert_plan_is_sound(void)
{
    uint64_t taken = 0;

    for (unsigned i = 0; i < plan.count; i++) {
        const struct slot *slot = &plan.slots[i];

        assert_true(BIT(slot->counter) & slot->request.counters & ~taken);
        assert_int_equal(i < plan.snapshot_count, request_needs_snapshots(&slot->request));
        assert_int_equal(i >= plan.read_count, slot->request.owned);
        taken |= BIT(slot->counter);
        for (const struct slot *other = plan.slots; other < slot; other++)
            if (other->request.extra_msr == slot->request.extra_msr)
                assert_int_equal(other->request.extra, slot->request.extra);
    }
}

static void note_slice(struct party *party)
{
    for (unsigned i = 0; party->admitted && i < party->client.request_count; i++) {
        const struct event_request *request = &party->requests[i];

        party->counted[i] += is_counted(request);
        assert_true(!is_counted(request) || BIT(counter_of(request)) & request->counters);
        if (request->joins_group)
            assert_int_equal(is_counted(request), is_counted(request - 1));
    }
}

/* Returns whether the arbiter asks for more. */
static bool run_slices(unsigned slices)
{
    bool rotates = false;

    for (size_t i = 0; i < ARRAY_SIZE(parties); i++)
        memset(parties[i].counted, 0, sizeof(parties[i].counted));
    while (slices--) {
        rotates = arbiter_plan(&arbiter, &plan);
        assert_plan_is_sound();
        for (size_t i = 0; i < ARRAY_SIZE(parties); i++)
            note_slice(&parties[i]);
    }
    return rotates;
}

static void assert_each_counted(const struct party *party, unsigned slices)
{
    for (unsigned i = 0; i < party->client.request_count; i++)
        assert_int_equal(party->counted[i], slices);
}

/* Hall's theorem: all can be seated if every subset has as many counters as members. */
static bool can_all_be_seated(const struct event_request *requests, unsigned count)
{
    for (unsigned subset = 1; subset < BIT(count); subset++) {
        unsigned counters = 0;

        for_each_bit (i, subset)
            counters |= requests[i].counters;
        if (__builtin_popcount(counters) < __builtin_popcount(subset))
            return false;
    }
    return true;
}

static void a_request_fails_only_if_no_assignment_exists(void **state)
{
    static const uint64_t kinds[] = {EVTSEL_LEVELS, EVTSEL_USR, EVTSEL_LEVELS | EVTSEL_HOST_ONLY};

    (void)state;
    for (unsigned round = 0; round < 300; round++) {
        struct event_request requests[PMU_COUNTERS + 1];
        unsigned count = 0;

        plan = (struct plan){0};
        for (uint64_t code = 1; code <= 16; code++) {
            struct event_request *request = &requests[count];
            bool possible;

            *request =
                (struct event_request){.selector = code | kinds[random_below(ARRAY_SIZE(kinds))]};
            request->owned = !random_below(5);
            for (unsigned i = random_below(5); i; i--)
                request->counters |= BIT(random_below(1 + round % PMU_COUNTERS));
            possible = can_all_be_seated(requests, count + 1);
            assert_int_equal(plan_add(&plan, request), possible);
            count += possible;
            assert_int_equal(plan.count, count);
            assert_plan_is_sound();
            for (unsigned i = 0; i < count; i++)
                assert_true(is_counted(&requests[i]));
        }
    }
}

static void a_fixed_counter_is_preferred(void **state)
{
    const struct event_request *request = want(parties, 0xc0, FOUR | BIT(FIXED_COUNTER(0)));

    (void)state;
    assert_true(plan_add(&plan, request));
    assert_int_equal(counter_of(request), FIXED_COUNTER(0));
}

static void equal_events_share_a_counter_unless_one_is_owned(void **state)
{
    (void)state;
    want_several(&parties[0], 1, 3, true);
    want_several(&parties[1], 1, 3, false);
    want_to_own(&parties[2], 1, FOUR);
    for (size_t i = 0; i < 3; i++)
        assert_null(admit(&parties[i]));
    assert_false(run_slices(1));
    assert_int_equal(plan.count, 4);
    assert_int_equal(counter_of(parties[0].requests), counter_of(parties[1].requests));
    assert_int_not_equal(counter_of(parties[0].requests), counter_of(parties[2].requests));
}

static void a_gated_event_has_a_counter_for_each_side_and_no_snapshots(void **state)
{
    const struct event_request *guest = want(parties, 1 | EVTSEL_GUEST_ONLY, FOUR);
    const struct event_request *host = want(parties, 1 | EVTSEL_HOST_ONLY, FOUR);
    const struct event_request *both = want(parties, 1, FOUR);

    (void)state;
    assert_null(admit(parties));
    assert_false(run_slices(1));
    assert_int_not_equal(counter_of(guest), counter_of(host));
    assert_int_equal(plan.read_count, 3);
    assert_int_equal(plan.snapshot_count, 1);
    assert_int_equal(plan_find(&plan, both), 0);
}

static void an_unavailable_event_asks_for_nothing(void **state)
{
    (void)state;
    want_several(parties, 1, 4, true);
    want(parties, 1, 0)->joins_group = true;
    want_to_own(parties, 9, 0);
    assert_null(admit(parties));
    assert_false(arbiter_plan(&arbiter, &plan));
    assert_true(is_counted(&parties->requests[3]));
    assert_false(is_counted(&parties->requests[4]) || is_counted(&parties->requests[5]));
}

static void events_get_equal_slices_of_what_steady_clients_leave(void **state)
{
    (void)state;
    want_several(&parties[0], 1, 2, false);
    want_several(&parties[1], 10, 5, false);
    want_several(&parties[2], 20, 3, false);
    for (size_t i = 0; i < 3; i++)
        assert_null(admit(&parties[i]));
    assert_true(run_slices(80));
    assert_each_counted(&parties[0], 80);
    assert_each_counted(&parties[1], 20);
    assert_each_counted(&parties[2], 20);
    dismiss(&parties[0]);
    dismiss(&parties[1]);
    assert_false(run_slices(3));
    assert_each_counted(&parties[2], 3);
}

static void a_group_is_counted_whole_or_not_at_all(void **state)
{
    (void)state;
    want_several(parties, 1, 3, true);
    want_several(parties, 10, 3, true);
    assert_null(admit(parties));
    assert_true(run_slices(10));
    assert_each_counted(parties, 5);
    assert_int_equal(plan.count, 3);
}

static void the_report_gives_up_its_last_events_and_gets_them_back(void **state)
{
    (void)state;
    want_several(&report, 1, 4, false);
    arbiter.report.request_count = 4;
    want_several(parties, 4, 3, false);
    assert_null(admit(parties));
    assert_false(run_slices(1));
    assert_each_counted(parties, 1);
    for (unsigned i = 0; i < 4; i++) /* the last is the client's too */
        assert_int_equal(is_counted(&report.requests[i]), i == 0 || i == 3);
    dismiss(parties);
    run_slices(1);
    for (unsigned i = 0; i < 4; i++)
        assert_true(is_counted(&report.requests[i]));
}

static void an_error_says_whether_others_are_to_blame(void **state)
{
    (void)state;
    want_several(&parties[0], 1, 3, false);
    want_several(&parties[1], 10, 2, true);
    want_several(&parties[2], 20, 5, true);
    want_several(&parties[3], 30, 2, false);
    want_several(&parties[4], 40, 5, false);
    parties[3].client.needs_all = parties[4].client.needs_all = true;
    assert_null(admit(&parties[0]));
    assert_refused(&parties[1], "others hold");
    assert_refused(&parties[2], "more counters than the core has");
    assert_refused(&parties[3], "others hold");
    assert_refused(&parties[4], "more counters than the core has");
    assert_false(run_slices(1));
    assert_int_equal(plan.count, 3);
    dismiss(&parties[0]);
    assert_null(admit(&parties[1]));
}

static void an_owned_counter_never_moves(void **state)
{
    unsigned counter;

    (void)state;
    want_to_own(&parties[0], 1, FOUR);
    assert_null(admit(&parties[0]));
    run_slices(1);
    counter = counter_of(parties[0].requests);
    want(&parties[1], 2, BIT(counter));
    assert_refused(&parties[1], "others hold");
}

static void an_owner_is_not_given_the_only_counter_of_a_multiplexed_event(void **state)
{
    (void)state;
    want(&parties[0], 1, BIT(0));
    want(&parties[0], 2, BIT(0));
    want_to_own(&parties[1], 3, FOUR);
    assert_null(admit(&parties[0]));
    assert_null(admit(&parties[1]));
    assert_true(run_slices(4));
    assert_each_counted(&parties[0], 2);
    assert_each_counted(&parties[1], 4);
}

static void want_at_random(struct party *party)
{
    static const counter_mask by_code[] = {0x3f, 0x3f, 0x13f, 0x07, 0x07, 0x01, 0x09, 0x38, 0x08};
    bool owner = !random_below(4);

    *party = (struct party){0};
    for (unsigned i = 1 + random_below(owner ? 2 : MAX_REQUESTS); i; i--) {
        unsigned code = random_below(2 * ARRAY_SIZE(by_code));
        counter_mask counters = by_code[code / 2];
        bool joins = party->client.request_count && !random_below(3);

        if (owner)
            want_to_own(party, (uint64_t)(party - parties) << 8 | i, counters);
        else
            want(party, code, counters)->joins_group = joins;
    }
}

static void nobody_starves_whoever_comes_and_goes(void **state)
{
    const unsigned slices = ARRAY_SIZE(parties) * MAX_REQUESTS;

    (void)state;
    for (unsigned step = 0; step < 1000; step++) {
        struct party *party = &parties[random_below(ARRAY_SIZE(parties))];
        bool steady[ARRAY_SIZE(parties)];

        for (size_t i = 0; i < ARRAY_SIZE(parties); i++)
            steady[i] = parties[i].admitted && !parties[i].client.multiplexed;
        if (party->admitted) {
            dismiss(party);
        } else {
            want_at_random(party);
            admit(party);
        }
        run_slices(slices);
        for (size_t i = 0; i < ARRAY_SIZE(parties); i++)
            for (unsigned j = 0; parties[i].admitted && j < parties[i].client.request_count; j++) {
                assert_in_range(parties[i].counted[j], steady[i] ? slices : 1, slices);
                assert_true(!parties[i].requests[j].owned ||
                            count_bits(parties[i].requests[j].counters) == 1);
            }
    }
}

static void a_removed_counter_is_never_used_and_its_clients_are_multiplexed(void **state)
{
    (void)state;
    want_several(&parties[0], 1, 4, false);
    assert_null(admit(&parties[0]));
    assert_false(run_slices(1));
    arbiter_remove_counter(&arbiter, 2);
    assert_true(run_slices(4));
    for (unsigned i = 0; i < 4; i++) {
        assert_int_equal(parties[0].counted[i], 3);
        assert_false(parties[0].requests[i].counters & BIT(2));
    }
}

static void counters_rest_only_while_every_client_can_wait(void **state)
{
    struct event_request *waiting = want(&parties[0], 1, FOUR), *own = want(&report, 2, FOUR);

    (void)state;
    arbiter.report.request_count = 1;
    arbiter.may_rest = parties[0].client.can_wait = true;
    assert_null(admit(&parties[0]));
    assert_false(arbiter_plan(&arbiter, &plan));
    assert_int_equal(plan.count, 0);
    assert_true(waiting->withheld && own->withheld);

    want(&parties[1], 3, FOUR);
    assert_null(admit(&parties[1]));
    arbiter_plan(&arbiter, &plan);
    assert_int_equal(plan.count, 3);

    arbiter_remove_client(&arbiter, &parties[1].client);
    arbiter.may_rest = false;
    arbiter_plan(&arbiter, &plan);
    assert_true(plan_find(&plan, waiting) >= 0 && plan_find(&plan, own) >= 0);
}

static void want_extra(struct party *party, uint64_t code, uint16_t msr, uint64_t value)
{
    struct event_request *request = want(party, code, FOUR);

    request->extra_msr = msr;
    request->extra = value;
}

static void events_that_disagree_on_an_extra_register_take_turns(void **state)
{
    (void)state;
    want_extra(&parties[0], 0x01b7, 0x1a6, 1);
    want_extra(&parties[0], 0x01b7, 0x1a6, 2);
    assert_null(admit(&parties[0]));
    want_extra(&parties[1], 0x01bb, 0x1a7, 3);
    assert_null(admit(&parties[1]));
    assert_true(run_slices(10));
    assert_each_counted(&parties[0], 5);
    assert_each_counted(&parties[1], 10);
}

static void a_steady_client_keeps_its_extra_register_and_shares_its_value(void **state)
{
    (void)state;
    want_extra(&parties[0], 0x01c6, 0x3f7, 0x11);
    want_extra(&parties[1], 0x01c6, 0x3f7, 0x12);
    want_extra(&parties[2], 0x01c6, 0x3f7, 0x11);
    assert_null(admit(&parties[0]));
    assert_refused(&parties[1], "others hold");
    assert_null(admit(&parties[2]));
    assert_false(run_slices(1));
    assert_int_equal(plan.count, 1);
    dismiss(&parties[0]);
    dismiss(&parties[2]);
    assert_null(admit(&parties[1]));
}

static void a_pinned_event_is_counted_while_the_others_take_turns(void **state)
{
    (void)state;
    want_several(&parties[0], 1, 7, false);
    parties[0].requests[3].pinned = true;
    assert_null(admit(&parties[0]));
    assert_true(run_slices(7));
    for (unsigned i = 0; i < 7; i++)
        assert_in_range(parties[0].counted[i], i == 3 ? 7 : 3, i == 3 ? 7 : 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_removed_counter_is_never_used_and_its_clients_are_multiplexed,
                               reset),
        cmocka_unit_test_setup(a_request_fails_only_if_no_assignment_exists, reset),
        cmocka_unit_test_setup(events_that_disagree_on_an_extra_register_take_turns, reset),
        cmocka_unit_test_setup(a_steady_client_keeps_its_extra_register_and_shares_its_value,
                               reset),
        cmocka_unit_test_setup(a_pinned_event_is_counted_while_the_others_take_turns, reset),
        cmocka_unit_test_setup(a_fixed_counter_is_preferred, reset),
        cmocka_unit_test_setup(equal_events_share_a_counter_unless_one_is_owned, reset),
        cmocka_unit_test_setup(a_gated_event_has_a_counter_for_each_side_and_no_snapshots, reset),
        cmocka_unit_test_setup(an_unavailable_event_asks_for_nothing, reset),
        cmocka_unit_test_setup(events_get_equal_slices_of_what_steady_clients_leave, reset),
        cmocka_unit_test_setup(a_group_is_counted_whole_or_not_at_all, reset),
        cmocka_unit_test_setup(the_report_gives_up_its_last_events_and_gets_them_back, reset),
        cmocka_unit_test_setup(an_error_says_whether_others_are_to_blame, reset),
        cmocka_unit_test_setup(an_owned_counter_never_moves, reset),
        cmocka_unit_test_setup(an_owner_is_not_given_the_only_counter_of_a_multiplexed_event,
                               reset),
        cmocka_unit_test_setup(counters_rest_only_while_every_client_can_wait, reset),
        cmocka_unit_test_setup(nobody_starves_whoever_comes_and_goes, reset),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
