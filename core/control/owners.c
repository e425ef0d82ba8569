/* Who holds which counter. */
#include "core/control/operation.h"

#include "telemetry/serial.h"

static void add_holder(struct text *line, const struct plan *plan, const struct client *client,
                       int slot)
{
    for (unsigned i = 0; i < client->request_count; i++) {
        if (plan_find(plan, &client->requests[i]) == slot) {
            text_add(line, ", %s%s", client->name, client->multiplexed ? " (in turns)" : "");
            return;
        }
    }
}

static void describe_use(const struct pmu *pmu, unsigned counter, struct text *line)
{
    const struct plan *plan = &pmu->plan;

    if (pmu->counter_error[counter]) {
        text_add(line, "left alone: %s", pmu->counter_error[counter]);
        return;
    }
    for (unsigned slot = 0; slot < plan->count; slot++) {
        if (plan->slots[slot].counter != counter)
            continue;
        text_add(line, "selector 0x%lx", plan->slots[slot].request.selector);
        if (plan->slots[slot].request.extra_msr)
            text_add(line, " with 0x%lx", plan->slots[slot].request.extra);
        for (const struct client *client = pmu->arbiter.clients; client; client = client->next)
            add_holder(line, plan, client, (int)slot);
        add_holder(line, plan, &pmu->arbiter.report, (int)slot);
        return;
    }
    text_add(line, "free");
}

/* On each core in turn, since its plan may be changing. The link's core is waiting meanwhile. */
static void send_core(void *argument)
{
    const struct pcpu *pcpu = argument;

    if (!pcpu->pmu->present)
        serial_say("core %u: no counters", pcpu->number);
    for_each_bit (counter, pcpu->pmu->present) {
        struct text line = {0};

        counter_describe((unsigned)counter, &line);
        text_add(&line, ": ");
        describe_use(pcpu->pmu, (unsigned)counter, &line);
        serial_say("core %u: %s", pcpu->number, line.chars);
    }
}

DEFINE_OPERATION(counters)
{
    struct pcpu *pcpu;

    for_each_pcpu (pcpu)
        work_call(pcpu, send_core, pcpu);
    return true;
}
