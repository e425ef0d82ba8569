#include "pmu/meter.h"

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
