#include "perf_options.h"

#include <stddef.h>

const struct perf_options perf_options[] = {
    {"stat", "json-output", PERF_SAME_AS, "json"},
    {"stat", "no-aggr no-merge", PERF_SAME_AS, "per-core"},
    {"stat", "B,big-num", PERF_SAME_AS, "big-num"},
    {"stat", "T,transaction", PERF_SAME_AS, "metrics=transaction"},
    {"stat record", "pfm-events=", PERF_SAME_AS, "event"},
    {"record", "mmap-pages=", PERF_SAME_AS, "buffer"},
    {"record", "vmlinux=", PERF_SAME_AS, "symbols"},
    {"top", "k,vmlinux=", PERF_SAME_AS, "symbols"},
    {"report", "s,sort=", PERF_SAME_AS, "sort"},
    {"report", "c,comms=", PERF_SAME_AS, "pid"},
    {"report", "children", PERF_SAME_AS, "sort=total"},

    {"stat", "hybrid-merge", PERF_NEEDLESS, "the counts of both kinds of core are always added up"},
    {"stat", "bpf-counters", PERF_NEEDLESS,
     "tools that count the same event always share a counter"},
    {"record", "T,timestamp P,period sample-cpu sample-identifier timestamp-boundary",
     PERF_NEEDLESS, "every sample has its time, period, core and event"},
    {"record", "buildid-all buildid-mmap", PERF_NEEDLESS,
     "the recording has the build ID of every file that it names"},
    {"record", "synth= tail-synthesize num-thread-synthesize= proc-map-timeout=", PERF_NEEDLESS,
     "processes and their mappings are noted as the samples meet them"},
    {"record", "no-bpf-event exclude-perf", PERF_NEEDLESS,
     "neither BPF's events nor the tool's own are ever recorded"},
    {"record",
     "per-thread aio? threads? affinity= mmap-flush= no-buffering r,realtime=", PERF_NEEDLESS,
     "samples wait in each core's buffer on the target, and the link sets their pace"},
    {"top", "z,zero", PERF_NEEDLESS, "each frame shows only its own interval"},
    {"report", "f,force", PERF_NEEDLESS, "nothing depends on who owns a file"},
    {"top", "tui", PERF_NEEDLESS, "a terminal gets the full screen unless --stdio is given"},
    {"report",
     "n,show-nr-samples show-total-period header I,show-info g,call-graph? inline "
     "demangle demangle-kernel",
     PERF_NEEDLESS, "the page has all that the recording holds"},

    {"stat record top", "G,cgroup= for-each-cgroup= all-cgroups namespaces u,uid=", PERF_REFUSED,
     "the hypervisor sees no cgroups, namespaces or users; choose a VM with --vm, or processes "
     "with -p"},
    {"stat record", "filter= setup-filter=", PERF_REFUSED,
     "there are no kernel tracepoints or BPF filters; 'tally probe' takes a condition"},
    {"stat", "b,bpf-prog= bpf-attr-map=", PERF_REFUSED,
     "the hypervisor does not see a guest's BPF programs; 'tally probe' counts within a function"},
    {"stat", "iostat?", PERF_REFUSED,
     "there are no uncore counters, and guests have no PCIe devices; --per-reason shows what their "
     "I/O costs"},
    {"stat", "smi-cost", PERF_REFUSED,
     "it needs the msr PMU, whose events cannot be counted; the report of 'tally run' counts SMIs"},
    {"stat", "percore-show-thread", PERF_REFUSED,
     "each thread counts only for itself; --per-cache=L1 adds up the threads of a core"},
    {"stat", "record-tpebs", PERF_REFUSED,
     "retirement latencies need PEBS, which cannot follow a guest; -M gives the other metrics"},
    {"record", "d,data phys-data data-page-size code-page-size W,weight transaction", PERF_REFUSED,
     "a sample has only the addresses of code, since PEBS and IBS cannot follow a guest; 'tally "
     "stat --working-set' shows the memory in use"},
    {"record top", "b,branch-any j,branch-filter=", PERF_REFUSED,
     "the hypervisor does not use the CPU's branch records; 'tally record -g' gives callers"},
    {"record", "S,snapshot? aux-sample?", PERF_REFUSED,
     "there is no AUX area, since Intel PT is not used; 'tally trace' records exits and "
     "interrupts"},
    {"record", "I,intr-regs? user-regs?", PERF_REFUSED,
     "stacks are unwound here, so a sample keeps no registers; 'tally probe' reads them"},
    {"record", "R,raw-samples switch-events off-cpu switch-output-event=", PERF_REFUSED,
     "these are events of the guest's kernel, which takes no part; see 'tally trace -e sched' and "
     "'tally probe'"},
    {"record", "s,stat running-time group", PERF_REFUSED,
     "a counter that samples is never read or multiplexed; run 'tally stat --per-thread' beside "
     "it"},
    {"record", "k,clockid=", PERF_REFUSED,
     "the hypervisor has none of Linux's clocks; times come from the machine's TSC, as in 'tally "
     "trace'"},
    {"record", "kcore", PERF_REFUSED,
     "there is no /proc/kcore outside the guest; 'tally vm dump' writes its memory"},
    {"record", "debuginfod?", PERF_REFUSED,
     "files are looked for on this computer only; use --symfs, or give 'perf report' the server"},
    {"record", "clang-path= clang-opt=", PERF_REFUSED,
     "no BPF is compiled; 'tally probe' runs scripts"},
    {"top",
     "e,event= c,count= F,freq= g call-graph= s,sort= E,entries= K,hide_kernel_symbols "
     "U,hide_user_symbols m,mmap-pages= children hierarchy dsos= comms= fields= percent-limit= "
     "max-stack= kallsyms= show-nr-samples",
     PERF_REFUSED,
     "this view counts six events, and takes no samples; use 'tally stat -I' for others, and "
     "'tally record' for functions"},
    {"report",
     "d,dsos= S,symbols= C,cpu= tid= time= F,fields= t,field-separator= percent-limit= "
     "hierarchy G,inverted U,hide-unresolved header-only stats D,dump-raw-trace T,threads group "
     "k,vmlinux= kallsyms= max-stack= tui",
     PERF_REFUSED,
     "the page has one layout; 'perf report' reads the same file and takes "
     "this option"},
    {NULL, NULL, PERF_REFUSED, NULL},
};
