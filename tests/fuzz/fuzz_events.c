/* Links: tools/libtally/catalog.c tools/libtally/cpu.c tools/libtally/events.c
 * tools/libtally/errors.c tools/libtally/foreign.c tools/libtally/generic.c
 * tools/libtally/generic_codes.c tools/libtally/nearest.c tools/libtally/lab_events.c
 * tools/libtally/spelling.c tools/libtally/spelling_encode.c tools/libtally/terms.c
 * tools/lab/model/events.c pmu/events.c -lpfm -Wl,--unresolved-symbols=ignore-all */
/* A list of events is refused, or each has a printable name and a sound selector or a reason. */
#include "fuzz.h"

#include <stdlib.h>

#include "libtally/events.h"
#include "libtally/perf_events.h"
#include "libtally/table_folder.h"

#define TOOLS_BITS (BITS(18, 0) | BITS(35, 23))

bool perf_events_find(const struct cpu_model *model, const char *name,
                      const struct named_event **event)
{
    (void)model, (void)name;
    *event = NULL;
    return true;
}

bool table_folder_find(struct path *folder)
{
    (void)folder;
    return false;
}

bool perf_events_at_hand(void)
{
    return false;
}

void perf_events_offer(const struct cpu_model *model, struct nearest *nearest)
{
}

void fuzz_make_seeds(void)
{
    static const char *const seeds[] = {
        "0{cycles:u,r1c2}:WG,task-clock,l1d-read-miss,user_time",
        "1cpu/event=0x28f,umask=3,cmask=1,inv,name='a,b',period=9/ukpp,msr/tsc/",
        "0cpu/r1b7,offcore_rsp=0x10001/,LLC-stores,hsw::UOPS_RETIRED:ALL:c=2:e",
        "2cpu_atom/cycles/,mem:0x10/8:w,sched:sched_switch,cycles/freq=9/,knl::X",
    };

    for (size_t i = 0; i < ARRAY_SIZE(seeds); i++)
        seed_add(seeds[i], strlen(seeds[i]));
}

void fuzz_one(struct wire_reader *input)
{
    static const struct cpu_model models[] = {{VENDOR_INTEL, 6, 0x3c, 0, CORE_UNIFORM},
                                              {VENDOR_AMD, 0x19, 0x21, 0, CORE_UNIFORM},
                                              {VENDOR_INTEL, 6, 0x97, 0, CORE_PERFORMANCE},
                                              {VENDOR_INTEL, 6, 0x97, 0, CORE_EFFICIENT}};
    unsigned choice = input->size ? input->bytes[0] % 3 : 0;
    char *text = input->size ? strndup((const char *)input->bytes + 1, input->size - 1) : NULL;
    struct tally_events *events;
    struct cpu cpu = {0};

    cpu_describe(&cpu, &models[choice]);
    if (models[choice].type)
        cpu_describe(&cpu, &models[choice + 1]);
    events = events_parse_with(&cpu, text, TALLY_SET_KEEP_UNAVAILABLE);
    assert_true(events || tally_status() == TALLY_BAD_INPUT);
    for (unsigned i = 0; events && i < events->count; i++) {
        const struct tally_event *event = &events->list[i];

        assert_true(tally_event_is_available(event) || event->note);
        assert_false((event->selector[0] | event->selector[1]) & ~TOOLS_BITS);
        for (const char *at = event->name; *at; at++)
            assert_in_range(*at, ' ', '~');
    }
    tally_events_free(events);
    free(text);
}
