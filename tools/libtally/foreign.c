#include "foreign.h"

#include <fnmatch.h>
#include <string.h>

#include "cpu.h"

/* Patterns with spaces between them. */
struct family {
    const char *patterns, *reason;
};

static const char *find(const struct family *families, size_t count, const char *word)
{
    for (size_t i = 0; i < count; i++)
        for (char *rest = strdupa(families[i].patterns); rest;)
            if (fnmatch(strsep(&rest, " "), word, FNM_CASEFOLD) == 0)
                return families[i].reason;
    return NULL;
}

const char *foreign_pmu(const char *pmu)
{
    static const struct family pmus[] = {
        {"msr", "Tallyvisor does not read these registers as events; task-clock gives the TSC's "
                "time, and cycles and ref-cycles stand for APERF and MPERF"},
        {"power power_core cstate_*", "Tallyvisor does not read energy or sleep states; 'tally "
                                      "mpstat' shows each core's idle time"},
        {"intel_pt intel_bts ibs_*", "Tallyvisor uses neither processor tracing nor IBS; 'tally "
                                     "record -e cycles' samples by a counter"},
        {"software tracepoint breakpoint kprobe uprobe tool",
         "this PMU is a part of Linux; 'tally probe' watches a guest's kernel"},
        {"uncore* amd_* *imc* cha cha_* cbox* sbox* arb iio* irp* upi* qpi* m2m* m2pcie* m3upi* "
         "pcu* ubox* mdf* cxl* ha ha_* l3 df umc* i915* xe_* dmar* *[*?]*",
         NO_UNCORE},
    };

    return find(pmus, ARRAY_SIZE(pmus), pmu);
}

const char *foreign_event(const char *text)
{
    static const struct family events[] = {
        {"mem:[0-9]*",
         "Tallyvisor does not count breakpoints; 'tally probe' counts a function's calls, and "
         "'tally gdb' has watchpoints"},
        {"kvm:?* kvmmmu:?*", "there is no KVM here; 'tally stat --per-reason' counts exits, and "
                             "'tally trace' shows each one"},
        {"%* sdt_*:?* probe:?* probe_*:?* *:*[*?]* *[*?]*:?* syscalls:?* raw_syscalls:?* sched:?* "
         "irq:?* irq_vectors:?* exceptions:?* block:?* net:?* sock:?* skb:?* napi:?* tcp:?* udp:?* "
         "fib:?* kmem:?* vmscan:?* filemap:?* pagemap:?* huge_memory:?* migrate:?* oom:?* mmap:?* "
         "compaction:?* writeback:?* timer:?* power:?* tlb:tlb_* signal:?* task:?* lock:?* rcu:?* "
         "workqueue:?* module:?* printk:?* ftrace:?* msr:?* nmi:?* ipi:?* scsi:?* iommu:?* xdp:?*",
         "it is a tracepoint of Linux; 'tally probe' counts the calls of a guest's functions, and "
         "'tally trace' shows the hypervisor's trace points"},
    };
    size_t length = strcspn(text, ":");
    const char *reason = find(events, ARRAY_SIZE(events), text);

    /* Most other subsystems begin their tracepoints' names with their own, as in ext4:ext4_sync_fs.
     */
    if (!reason && length && text[length] && strncmp(text, text + length + 1, length) == 0 &&
        text[2 * length + 1] == '_')
        return events[ARRAY_SIZE(events) - 1].reason;
    return reason;
}
