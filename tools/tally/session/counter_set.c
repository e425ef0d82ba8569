#include "counter_set.h"

#include "cli/say.h"

static bool has_gone(const struct counter_set *counters, unsigned vm)
{
    return counters->had_vm[vm] &&
           counters->vm_changes[vm] != tally_vm_changes(counters->session->tally, vm);
}

static void note_vms(struct counter_set *counters)
{
    const struct session *session = counters->session;

    for (unsigned vm = 0; vm < session->info->vm_count; vm++) {
        counters->vm_changes[vm] = tally_vm_changes(session->tally, vm);
        counters->had_vm[vm] = session->info->vms[vm].vcpu_count;
    }
}

bool counter_set_has_lost_vm(const struct counter_set *counters)
{
    const struct choice *choice = &counters->session->choice;

    return choice->vm_name && has_gone(counters, choice->vm);
}

/* A VM's counts go with it, and must not pass for 0. A passive tool sums nothing up. */
static bool check_vms(struct counter_set *counters)
{
    const struct session *session = counters->session;

    if (session->is_passive)
        return true;
    if (counter_set_has_lost_vm(counters))
        return tally_fail(TALLY_ERROR_STATE,
                          "vm %s was replaced or destroyed before its counts were read",
                          session->choice.vm_name);
    for (unsigned vm = 0; vm < session->info->vm_count; vm++)
        if (has_gone(counters, vm) && choice_has_vm(&session->choice, vm))
            say("note: vm %s was replaced or destroyed, so counts of it are left out",
                session->info->vms[vm].name);
    note_vms(counters);
    return true;
}

bool counter_set_open(struct counter_set *counters, struct session *session, const char *events,
                      unsigned flags)
{
    struct choice choice = session->choice;
    unsigned cores[MAX_CORES], count;

    /* Counters on the link's core would keep the lab's model running while Linux boots. */
    if (session->target.arguments && !choice.vm_name && !choice_is_system_wide(&choice))
        choice.vm_name = session->info->vms[choice.vm].name;
    count = choice_list_cores(&choice, session->info, cores);
    counters->session = session;
    session->measures = !session->is_passive;
    note_vms(counters);
    counters->set = tally_set_open(session->tally, events, flags | TALLY_SET_KEEP_UNAVAILABLE);
    if (counters->set)
        counters->info = tally_set_info(counters->set);
    return session_check(session,
                         counters->set && tally_set_attach_cores(counters->set, cores, count));
}

bool counter_set_start(struct counter_set *counters)
{
    return session_check(counters->session, tally_set_start(counters->set));
}

bool counter_set_stop(struct counter_set *counters)
{
    return session_check(counters->session, tally_set_stop(counters->set));
}

const struct tally_reading *counter_set_read(struct counter_set *counters, unsigned flags)
{
    struct tally_reading *earlier = counters->total;
    const struct tally_reading *delta;

    tally_reading_free(counters->step);
    counters->total = tally_set_read(counters->set, flags);
    counters->step =
        earlier && counters->total ? tally_reading_between(earlier, counters->total) : NULL;
    delta = earlier ? counters->step : counters->total;
    if (delta && !check_vms(counters))
        delta = NULL;
    session_check(counters->session, delta);
    tally_reading_free(earlier);
    return delta;
}

void counter_set_time_program(const struct counter_set *counters, const struct tally_reading *run)
{
    uint64_t ns = counters->session->program.last_elapsed_ns;

    for (unsigned i = 0; counters->session->target.arguments && i < run->event_count; i++) {
        struct tally_count *count = (struct tally_count *)&run->cores[0].self[i];
        uint64_t ticks = (uint64_t)((double)ns * (double)counters->session->info->tsc_khz / 1e6);

        if (counters->info->events->list[i].source != TALLY_FROM_DURATION || !run->vcpu_count)
            continue;
        *count = (struct tally_count){ns, ns, ns, ticks, ns ? ticks : count->enabled, ns != 0};
        *(struct tally_count *)&run->vcpus[0].guest[i] = *count;
    }
}

void counter_set_close(struct counter_set *counters)
{
    tally_reading_free(counters->step);
    tally_reading_free(counters->total);
    tally_set_close(counters->set);
}
