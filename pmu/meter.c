#include "pmu/meter.h"

/* In meter.asm: for each slot and then the TSC, the first and last such address. */
extern const uint64_t meter_flights[METER_NO_READING][2];

void bucket_add(struct bucket *to, const struct bucket *from)
{
    to->tsc += from->tsc;
    for (size_t i = 0; i < PMU_COUNTERS; i++)
        to->events[i] += from->events[i];
}

unsigned meter_reading_in_flight(uint64_t rip)
{
    unsigned slot = 0;

    while (slot < METER_NO_READING &&
           (rip < meter_flights[slot][0] || rip > meter_flights[slot][1]))
        slot++;
    return slot;
}

void meter_charge(struct meter *meter, struct bucket *bucket)
{
    meter_readers[meter->slots](meter, bucket);
}

void meter_start(struct meter *meter, bool split)
{
    meter_advance(meter, METER_STOPPED, METER_IN_HOST);
    meter->exit_reader = meter_readers[split ? meter->snapshot_slots : 0];
    meter_charge(meter, &meter->self);
}

void meter_stop(struct meter *meter, struct bucket *bucket)
{
    meter_charge(meter, bucket);
    meter_advance(meter, METER_IN_HOST, METER_STOPPED);
}
