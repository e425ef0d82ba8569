"""`counters = all`: a guest owns its core's PMU, and all else says why it has no counters."""
import re

import pytest

import guests
import harness
import report
import sessions
from guests import Counted, small

ROUNDS = 3000
OVERFLOWS = 210
SAMPLES = 100
OVERRUNS = 5
KNOWN = Counted(work=5000, cpuid=1000)
WHY = "a VM with `counters = all` owns the core's counters until it stops"
WORK = f"pmu own_counts={ROUNDS} overflow={OVERFLOWS}"
BORROWERS = ("whole", "two", "scribbler")

PER_ROUND = 2005  # see own_loop.c
PERIOD = 50_000
SCRIPT = f"""
mount -t devtmpfs dev /dev
export PATH=/bin:/usr/bin
echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent # or a slow host throttles sampling
mount --bind /dev/null /proc/kallsyms # slow to read, and no sample is in the kernel
own_loop 2000 count & own_loop 3000 count
wait
perf record -B --no-bpf-event -e instructions:u -c {PERIOD} own_loop 2500
perf script -F ip,sym | grep -c known_loop | sed 's/^/samples /'
dmesg | grep -i -e nmi -e 'unchecked msr' -e perf
"""

# With the lab's settings. AMD's default has no PerfMonV2, and then neither has the guest.
OTHER_PMUS = [(harness.QEMU_AMD, "pmu=v2"), (harness.BOCHS_AMD, "pmu=v2 nmi-skid=40"),
              (harness.BOCHS_AMD, ""), (harness.BOCHS_INTEL, "full-width=off nmi-skid=40"),
              (harness.BOCHS_INTEL, "pmu=5 cpuid-model=8f")]


class Tour:
    """On one core: three borrowers at once, then tools while `owner` runs, and after it."""

    def __init__(self, machine, faults):
        more = f"fixed={ROUNDS}" if machine == harness.BOCHS_INTEL else f"overrun={OVERRUNS}"
        with sessions.running(
                machine, small("whole", f"{WORK} {more}", counters="all"),
                small("two", WORK, counters=2), small("scribbler", "scribble", counters="all"),
                small("owner", f"sample={SAMPLES} idle", counters="all"),
                guests.section("known", KNOWN.args, autostart="no"), faults=faults) as live:
            console = live.console
            console.await_all(*(f"{vm}: telem.*STATE" for vm in BORROWERS), "sample.flagged=")
            console.command("vm start known", "known: telem.*STATE")
            self.selftest = console.command("selftest", "---- end")
            self.stat = live.stat("--vm", "owner", "-x,", "-I", 100, "--interval-count", 1).run
            self.record = live.tally("record", "-e", "cycles", "-o", harness.scratch_file(b""),
                                     status=harness.BAD_INPUT)
            console.command("vm stop owner", "owner: telem.*STATE")
            self.later_stat = live.count_run("known", "-e", "instructions:G", "-x,")
            with harness.tally_session("stat", "--port", live.port) as tool:
                while f"pid {tool.process.pid}" not in live.tally("list", "--owners").output:
                    assert tool.process.poll() is None
                self.restart = console.command("vm start owner", "cannot lend.*\n|owner started")
                tool.interrupt()
            console.command("vm start owner", r"sample.flagged=\d+\s")
            self.run = console.stop_guest("--all")


tour = harness.shared(Tour)
on_each_pmu = pytest.mark.parametrize("machine, faults", [
    *((machine, "") for machine in harness.USUAL_MACHINES),
    *(pytest.param(*other, marks=pytest.mark.long) for other in OTHER_PMUS)])


def has_globals(machine, faults):
    return machine == harness.BOCHS_INTEL or "pmu=v2" in faults


@on_each_pmu
def test_the_guest_has_every_counter(machine, faults):
    seen = guests.findings(tour(machine, faults).run, "whole")
    count = 6 if machine != harness.BOCHS_INTEL else 8 if "pmu=5" in faults else 4
    assert {seen[f"pmu.{key}"] for key in ["shown", "selectors", "counts", "rdpmcs"]} == {count}
    assert (seen["pmu.ring3"], seen["pmu.ring3_allowed"]) == ("#GP(0)", "ok")
    if machine == harness.BOCHS_INTEL:
        assert (seen["fixed.shown"], seen["fixed.any_thread"]) == (3, "#GP(0)")
        assert seen["fixed.instructions"] == 4 * ROUNDS + 2


@on_each_pmu
@pytest.mark.parametrize("vm", ["whole", "two"])
def test_counts_and_overflows_are_exact_whatever_the_neighbours_write(machine, faults, vm):
    run = tour(machine, faults).run
    seen = guests.findings(run, vm)
    assert seen["own_counts.instructions"] == 205 * ROUNDS + 2
    assert seen["own_counts.branches"] == 101 * ROUNDS
    assert seen["own_counts.moved_while_stopped"] == 0
    assert seen["overflow.interrupts"] == seen["overflow.exact"] == OVERFLOWS
    if vm == "two" or has_globals(machine, faults):
        assert (seen["own_counts.globally_off"], seen["overflow.flagged"]) == (0, OVERFLOWS)
    assert run.reports(vm)[-1].exits["PREEMPT"]["count"] > 0
    assert guests.findings(run, "scribbler")["scribble.taken"] > 0


@on_each_pmu
def test_a_handler_that_ends_without_an_exit_loses_no_interrupt_in_any_run(machine, faults):
    run = tour(machine, faults).run
    assert run.lines_after("owner| sample.interrupts=") == [str(SAMPLES)] * 2
    assert run.lines_after("owner| sample.flagged=") == [str(SAMPLES)] * 2


@on_each_pmu
def test_amd_delivers_an_overflow_that_comes_during_the_handler_after_it(machine, faults):
    if machine != harness.BOCHS_INTEL:
        assert guests.findings(tour(machine, faults).run, "whole")["overrun.nmis"] == OVERRUNS + 1


@on_each_pmu
def test_reports_give_exits_and_time_and_say_why_not_events(machine, faults):
    run = tour(machine, faults).run
    for seen in run.reports("whole")[-1], run.reports("known")[0]:
        assert seen.unavailable == dict.fromkeys(report.EVENTS, WHY)
        assert not seen.counts("GUEST") and not seen.counts("HOST")
        assert set(seen.exits["CPUID"]) == {"count", "tsc"}
        report.check_guest_is_timed(seen, machine)
        assert seen.number("TIME", "HOST_TSC") > 0


@on_each_pmu
def test_tools_say_why_they_have_no_counters(machine, faults):
    seen = tour(machine, faults)
    assert WHY in seen.stat.errors and WHY in seen.record.errors
    assert f"core 0: not tested: {WHY}" in seen.selftest


@on_each_pmu
def test_the_counters_come_back_when_the_vm_stops(machine, faults):
    seen = tour(machine, faults)
    assert seen.later_stat.counts == {"instructions:G": KNOWN.truth["instructions"]}
    KNOWN.check(seen.run.reports("known")[1])
    assert "core 0 cannot lend all its counters: a tool is counting with them" in seen.restart


@pytest.mark.long
def test_counters_that_the_firmware_uses_are_not_given_away(machine):
    conf = guests.configuration(small("greedy", "pmu", counters="all"))
    run = harness.boot(machine, conf, faults="firmware-counters=on").ended_with(harness.BAD_INPUT)
    assert ":5: core 0 cannot lend all its counters: some are the firm" in run.output + run.errors


@pytest.mark.long
@pytest.mark.parametrize("machine, faults, interrupts", [
    (harness.QEMU_AMD, "", "direct"), (harness.QEMU_AMD, "pmu=v2", "virtual"),
    (harness.BOCHS_INTEL, "", "direct"), (harness.BOCHS_INTEL, "cpuid-model=3a", "virtual")])
def test_linux_counts_exactly_and_gets_a_sample_for_each_period(machine, faults, interrupts):
    """On that older model, Linux unmasks LVTPC before it clears the overflow."""
    linux = guests.linux(guests.shell_initramfs(SCRIPT, guests.perf_files()),
                         f"console=ttyS0 nokaslr {guests.SHORTEST_BOOT} {guests.by_words(machine)}")
    conf = guests.configuration(guests.section("guest", linux, counters="all", memory="192M",
                                               interrupts=interrupts))
    run = harness.boot(machine, conf, "--deterministic", *guests.ONLY_FINAL_REPORT, faults=faults,
                       seconds=harness.LINUX_SECONDS).ended_with(harness.CLEAN)
    assert set(re.findall(r"rounds=(\d+) instructions=(\d+)", run.output)) == {
        (str(rounds), str(PER_ROUND * rounds + 3)) for rounds in (2000, 3000)}
    assert run.lines_after("guest| samples ") == [str(PER_ROUND * 2500 // PERIOD)]
    assert not re.search("unknown reason|unchecked MSR|Broken PMU", run.output)
    assert run.final.events("CORE", "NMIS")["unexplained"] == 0
