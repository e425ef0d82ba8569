#include "tally/drops.h"

#include "client.h"

#define NAME_OF(name) #name,

bool tally_read_drops(struct tally *tally,
                      void (*take)(void *context, const struct tally_drop *drop), void *context)
{
    static const char *const names[] = {TALLY_DROPS(NAME_OF)};
    struct wire_drops_result result;
    struct wire_drop drop;

    if (!RPC_CALL(&tally->rpc, drops, &result))
        return false;
    while (WIRE_NEXT(&result.drops, drop, &drop)) {
        if (!rpc_check_result(drop.vm_from_1 <= tally->description.info.vm_count))
            return false;
        /* A later hypervisor may know more kinds. */
        if (drop.kind < TALLY_DROP_KINDS)
            take(context, &(struct tally_drop){(enum tally_drop_kind)drop.kind, names[drop.kind],
                                               (int)drop.vm_from_1 - 1, drop.count});
    }
    return true;
}
