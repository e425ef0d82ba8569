#include "generic.h"
#include "tally/catalog.h"

const char *tally_event_usual_name(const char *name)
{
    const struct generic *generic = generic_find(name);

    return generic ? generic->name : name;
}
