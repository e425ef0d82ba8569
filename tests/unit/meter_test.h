/* Stands in for meter.asm and for a panic. */
#pragma once

#include "guest_test.h"
#include "pmu/meter.h"

static struct bucket *charged;
static jmp_buf after_panic;

/* These tell themselves apart by what they leave in the bucket. */
static void read_only_the_tsc(struct meter *meter, struct bucket *bucket)
{
    (void)meter;
    charged = bucket;
    bucket->tsc++;
}

static void read_slots(struct meter *meter, struct bucket *bucket)
{
    read_only_the_tsc(meter, bucket);
    bucket->events[0]++;
}

meter_reader *const meter_readers[PMU_COUNTERS + 1] = {read_only_the_tsc,
                                                       [1 ... PMU_COUNTERS] = read_slots};

void panic(const char *cause)
{
    assert_non_null(strstr(cause, "out of order"));
    longjmp(after_panic, 1);
}
