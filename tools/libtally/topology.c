#include "tally/topology.h"

#include "client.h"

bool tally_read_topology(struct tally *tally, enum tally_level level, unsigned *numbers)
{
    struct wire_topology_result result;
    struct wire_place place;
    uint64_t seen[MAX_CORES] = {0};
    unsigned count = 0;

    if ((unsigned)level >= TALLY_LEVEL_COUNT)
        return tally_fail(TALLY_ERROR_INVALID, "there is no level %u", level);
    if (!RPC_CALL(&tally->rpc, topology, &result) ||
        !rpc_check_result(result.cores.count == tally->description.info.core_count))
        return false;
    while (WIRE_NEXT(&result.cores, place, &place)) {
        const uint64_t ids[TALLY_LEVEL_COUNT] = {place.physical_core, place.second_cache,
                                                 place.last_cache,    place.die,
                                                 place.package,       place.node};
        unsigned at = 0;

        for (seen[count] = ids[level]; seen[at] != ids[level];)
            at++;
        count += at == count;
        *numbers++ = level == TALLY_LEVEL_NODE ? (unsigned)place.node : at;
    }
    return true;
}
