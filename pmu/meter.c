#include "pmu/meter.h"

void bucket_add(struct bucket *to, const struct bucket *from)
{
    to->tsc += from->tsc;
    for (size_t i = 0; i < PMU_COUNTERS; i++)
        to->events[i] += from->events[i];
}

void meter_charge(struct meter *meter, struct bucket *bucket)
{
    meter_readers[meter->slots](meter, bucket);
}

void meter_start(struct meter *meter, bool split)
{
    meter_check(meter->state == METER_STOPPED);
    meter->state = METER_IN_HOST;
    meter->exit_reader = meter_readers[split ? meter->snapshot_slots : 0];
    meter_charge(meter, &meter->self);
}

void meter_stop(struct meter *meter, struct bucket *bucket)
{
    meter_charge(meter, bucket);
    meter_check(meter->state == METER_IN_HOST);
    meter->state = METER_STOPPED;
}
