/* Tells a tool what the machine and its VMs have had to drop. */
#include "core/control/operation.h"

#include "arch/x86/vdev/network.h"
#include "core/control/drops.h"
#include "telemetry/serial.h"

_Static_assert(TALLY_DROP_KINDS - TALLY_DROP_TX_FULL == NETWORK_COUNTS - NETWORK_TX_FULL,
               "the causes of dropped frames are in the same order");

uint64_t machine_drops[MACHINE_DROP_KINDS];

static void add(struct call *call, struct wire_list *list, const struct vm *vm, unsigned kind,
                uint64_t count)
{
    WIRE_ADD(list, &call->store, drop, .kind = kind, .vm_from_1 = vm ? vm->index + 1 : 0,
             .count = count);
}

DEFINE_OPERATION(drops)
{
    machine_drops[TALLY_DROP_OUTPUT_BYTES] = serial_dropped_bytes();
    for (unsigned kind = 0; kind < MACHINE_DROP_KINDS; kind++)
        add(call, &result->drops, NULL, kind, machine_drops[kind]);
    for (unsigned index = 0; index < call->session->vm_count; index++) {
        const struct vm *vm = session_vm(call->session, index);
        struct network_status network;

        if (!vm)
            continue;
        add(call, &result->drops, vm, TALLY_DROP_CONSOLE_BYTES,
            __atomic_load_n(&vm->console_output.dropped, __ATOMIC_RELAXED));
        add(call, &result->drops, vm, TALLY_DROP_REPORTS, supervisor_skipped_reports(vm));
        if (!network_get_status(index, &network))
            continue;
        for (unsigned i = NETWORK_TX_FULL; i < NETWORK_COUNTS; i++)
            add(call, &result->drops, vm, TALLY_DROP_TX_FULL + i - NETWORK_TX_FULL,
                network.counts[i]);
    }
    return true;
}
