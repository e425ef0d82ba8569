#include "pmu/arbiter.h"

static unsigned group_end(const struct client *client, unsigned first)
{
    do
        first++;
    while (first < client->request_count && client->requests[first].joins_group);
    return first;
}

/* All of these requests or none. One that no counter here can count asks for nothing. */
static bool plan_add_all(struct plan *plan, const struct event_request *requests, unsigned count)
{
    struct plan trial = *plan;

    for (unsigned i = 0; i < count; i++)
        if (requests[i].counters && !plan_add(&trial, &requests[i]))
            return false;
    *plan = trial;
    return true;
}

static bool plan_add_steady(const struct arbiter *arbiter, struct plan *plan)
{
    *plan = (struct plan){0};
    for (const struct client *client = arbiter->clients; client; client = client->next)
        if (!client->multiplexed && !plan_add_all(plan, client->requests, client->request_count))
            return false;
    return true;
}

static bool every_group_fits(const struct client *client, const struct plan *steady)
{
    for (unsigned first = 0, end; first < client->request_count; first = end) {
        struct plan trial = *steady;

        end = group_end(client, first);
        if (!plan_add_all(&trial, client->requests + first, end - first))
            return false;
    }
    return true;
}

/* The steady clients fit together, and each group of the others fits beside them. */
static bool everyone_is_served(const struct arbiter *arbiter)
{
    struct plan steady;

    if (!plan_add_steady(arbiter, &steady))
        return false;
    for (const struct client *client = arbiter->clients; client; client = client->next)
        if (client->multiplexed && !every_group_fits(client, &steady))
            return false;
    return true;
}

/* Makes it steady if that leaves room for every multiplexed group. */
static void promote(const struct arbiter *arbiter, struct client *client)
{
    client->multiplexed = false;
    client->multiplexed = !everyone_is_served(arbiter);
}

static void unlink(struct arbiter *arbiter, const struct client *client)
{
    for (struct client **link = &arbiter->clients; *link; link = &(*link)->next) {
        if (*link == client) {
            *link = client->next;
            return;
        }
    }
}

/*
 * An owner programs its own counter, which therefore must not move. Each of its requests is tied to
 * one that no multiplexed client depends on.
 */
static bool pin_owned(const struct arbiter *arbiter, struct client *client)
{
    for (unsigned i = 0; i < client->request_count; i++) {
        struct event_request *request = &client->requests[i];
        counter_mask candidates = request->counters, left = candidates;

        if (!request->owned || !candidates)
            continue;
        for (; left; left &= ~request->counters) {
            request->counters = BIT(plan_preferred(left));
            if (everyone_is_served(arbiter))
                break;
        }
        if (!left) {
            request->counters = candidates;
            return false;
        }
    }
    return true;
}

static void promote_all(const struct arbiter *arbiter)
{
    for (struct client *client = arbiter->clients; client; client = client->next)
        if (client->multiplexed)
            promote(arbiter, client);
}

/* Multiplexes all who can be, and then makes steady again those that still fit. */
static bool evict_for(const struct arbiter *arbiter, struct client *client)
{
    struct plan steady;
    bool fits;

    for (struct client *other = arbiter->clients; other; other = other->next)
        other->multiplexed = !other->needs_all;
    fits = plan_add_steady(arbiter, &steady);
    client->multiplexed = !fits;
    promote_all(arbiter);
    return fits;
}

const char *arbiter_add_client(struct arbiter *arbiter, struct client *client)
{
    struct client **link = &arbiter->clients;
    struct plan empty = {0};

    while (*link)
        link = &(*link)->next;
    *link = client;
    client->next = NULL;
    promote(arbiter, client);
    if (client->evicts && (!client->multiplexed || evict_for(arbiter, client)))
        return NULL;
    if (client->multiplexed ? !client->needs_all && everyone_is_served(arbiter)
                            : pin_owned(arbiter, client))
        return NULL;
    unlink(arbiter, client);
    if (client->needs_all ? plan_add_all(&empty, client->requests, client->request_count)
                          : every_group_fits(client, &empty))
        return "others hold the counters that it needs; `counters` on the console, or `tally list "
               "--owners`, shows who";
    return "events that must be counted together need more counters than the core has for them";
}

void arbiter_remove_client(struct arbiter *arbiter, struct client *client)
{
    unlink(arbiter, client);
    promote_all(arbiter);
}

static void withdraw_from(struct client *client, unsigned counter)
{
    for (unsigned i = 0; i < client->request_count; i++)
        client->requests[i].counters &= ~BIT(counter);
    client->multiplexed = !client->needs_all;
}

void arbiter_remove_counter(struct arbiter *arbiter, unsigned counter)
{
    withdraw_from(&arbiter->report, counter);
    arbiter->report.multiplexed = false;
    for (struct client *client = arbiter->clients; client; client = client->next)
        withdraw_from(client, counter);
    promote_all(arbiter);
}

static void offer(struct plan *plan, struct event_request *requests, unsigned count)
{
    bool fits = plan_add_all(plan, requests, count);

    for (unsigned i = 0; i < count; i++)
        requests[i].withheld = !fits;
}

static void offer_pinned(struct plan *plan, struct client *client)
{
    for (unsigned first = 0; first < client->request_count; first = group_end(client, first))
        if (client->requests[first].pinned)
            offer(plan, client->requests + first, group_end(client, first) - first);
}

/* Offers counters to those groups whose numbers lie in the range. Returns how many there are. */
static unsigned offer_groups(struct arbiter *arbiter, struct plan *plan, unsigned from, unsigned to)
{
    unsigned number = 0;

    for (struct client *client = arbiter->clients; client; client = client->next) {
        for (unsigned first = 0, end; client->multiplexed && first < client->request_count;
             first = end, number++) {
            end = group_end(client, first);
            if (number < from || number >= to)
                continue;
            if (!first || number == from)
                offer_pinned(plan, client);
            offer(plan, client->requests + first, end - first);
        }
    }
    return number;
}

/* In its own order. If it rotates, the last event that fits shares its counter with the rest. */
static void offer_report(struct arbiter *arbiter, struct plan *plan)
{
    struct event_request *requests = arbiter->report.requests;
    struct plan trial = *plan;
    unsigned fitting = 0, wanted = arbiter->report_rotates;

    while (fitting < wanted && plan_add_all(&trial, &requests[fitting], 1))
        fitting++;
    arbiter->report_is_rotating = fitting > 1 && fitting < wanted;
    for (unsigned i = 0; i < arbiter->report.request_count; i++) {
        if (arbiter->report_is_rotating && i == fitting - 1)
            offer(plan, &requests[i + arbiter->report_slice++ % (wanted - i)], 1);
        offer(plan, &requests[i], 1);
    }
}

static void withhold(struct client *client)
{
    for (unsigned i = 0; i < client->request_count; i++)
        client->requests[i].withheld = true;
}

bool arbiter_plan(struct arbiter *arbiter, struct plan *plan)
{
    bool rests = arbiter->may_rest;
    unsigned groups;

    *plan = (struct plan){0};
    withhold(&arbiter->report);
    for (struct client *client = arbiter->clients; client; client = client->next) {
        withhold(client);
        rests &= client->can_wait;
    }
    arbiter->report_is_rotating = false;
    if (rests)
        return false;
    for (struct client *client = arbiter->clients; client; client = client->next)
        if (!client->multiplexed)
            offer(plan, client->requests, client->request_count);
    /* Each group comes first in one slice, so only its own client's pins can keep it out. */
    groups = offer_groups(arbiter, plan, arbiter->slice, UINT32_MAX);
    offer_groups(arbiter, plan, 0, arbiter->slice);
    arbiter->slice = arbiter->slice + 1 < groups ? arbiter->slice + 1 : 0;
    offer_report(arbiter, plan);
    return groups > 0;
}
