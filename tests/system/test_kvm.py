"""Tallyvisor under real KVM: Debian's, in a Linux on Bochs. Boots take minutes, and are shared."""
import dataclasses
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

import guests
import harness
import perf
import report
import sessions
from guests import Counted

pytestmark = [pytest.mark.long, pytest.mark.machines(*harness.KVM_MACHINES)]
with_and_without_watchdog = pytest.mark.parametrize("watchdog", ["off", "on"])

BOOT_SECONDS = 3600
PERIOD = 1_000_000
# The same seven million instructions, with 10 and with 1,000 exits among them.
LOOPS = {"few": Counted(work=20_000, cpuid=10, no_cpuid=2_250_990),
         "many": Counted(work=20_000, cpuid=1000, no_cpuid=2_250_000)}
# One loop from start to end.
STEADY = Counted(work=2_000_000)
# Events that take turns are scaled by time, and KVM's own work is in that time unevenly. Over
# STEADY's 18 slices, it skews a count by up to 13%.
LONG = Counted(work=8_000_000)
# One event for each of the CPU's counters. The guest is all ring 0, and none of them can be 0.
CROWD = {harness.KVM_INTEL: "instructions,cycles,ref-cycles,loads,stores,branches,loads:k",
         harness.KVM_AMD: "instructions,cycles,loads,stores,branches,loads:k"}


@dataclasses.dataclass(repr=False)
class Tour:
    """What one boot has shown."""
    console: harness.Run = None
    reports: dict = dataclasses.field(default_factory=dict)
    stats: dict = dataclasses.field(default_factory=dict)
    record: harness.Run = None
    recording: Path = None
    selftest: harness.Run = None


def use_other_tools(seen, console, port):
    line = "--port", port
    seen.recording = harness.scratch_file(b"")
    with harness.tally_session("record", "--vm", "steady", "-e", "instructions:G", "-c", PERIOD,
                               "-o", seen.recording, *line, seconds=BOOT_SECONDS) as record:
        record.await_error("waiting for the VM")
        console.command("vm start steady", r"steady: telem.\d+>STATE")
        seen.record = record.finish()
    seen.selftest = harness.tally("selftest", "-o", harness.scratch_file(b""), *line,
                                  seconds=BOOT_SECONDS)


@harness.shared
def tour(machine, watchdog):
    """Runs the loops one after another, first by themselves and then under `tally stat`."""
    conf = guests.configuration(guests.small("idle", "idle"), *(
        guests.section(name, guest.args, autostart="no")
        for name, guest in {**LOOPS, "steady": STEADY, "long": LONG}.items()))
    seen = Tour()
    with tempfile.TemporaryDirectory() as folder:
        port = f"unix:{Path(folder, 'line')}"
        with harness.session(machine, conf, *guests.ONLY_FINAL_REPORT, "--verbose", "--listen",
                             port, faults=f"nmi-watchdog={watchdog}",
                             seconds=BOOT_SECONDS) as console:
            console.expect("vm idle started")
            for name in LOOPS:
                text = console.command(f"vm start {name}", rf"{name}: telem.0>STATE.*\n")
                seen.reports[name] = harness.Run(harness.CLEAN, text, "").reports(name)[-1]
            for name, vm, *args in (
                    ("snapshot", "many", "-e", "instructions,loads", "--method", "snapshot"),
                    ("gated", "many", "-e", "instructions,loads", "--method", "gated"),
                    ("crowd", "long", "-e", CROWD[machine])):
                seen.stats[name] = sessions.Running(console, port).count_run(
                    vm, *args, "--json", seconds=BOOT_SECONDS)
            if watchdog == "on":
                use_other_tools(seen, console, port)
            seen.console = console.interrupt()
    return seen


def guest_rows(stat):
    return {row["event"]: row for row in stat.objects if row["side"] == "GUEST"}


def ticks(final):
    """GUEST's, and their error bound."""
    return final.number("TIME", "GUEST_TSC"), final.events("BOUND", "GUEST")["tsc"]


@with_and_without_watchdog
@pytest.mark.parametrize("loop", LOOPS)
def test_instructions_are_within_a_thousandth(machine, watchdog, loop):
    final = tour(machine, watchdog).reports[loop]
    assert final.exits["CPUID"]["count"] == LOOPS[loop].runs["cpuid"]
    assert final.counts("GUEST")["instructions"] == pytest.approx(
        LOOPS[loop].truth["instructions"], rel=0.001)


@with_and_without_watchdog
def test_a_thousand_exits_leave_the_ticks_within_their_bound(machine, watchdog):
    reports = tour(machine, watchdog).reports
    (few, few_bound), (many, many_bound) = ticks(reports["few"]), ticks(reports["many"])
    assert reports["many"].events("RAW", "GUEST")["tsc"] > 2 * few, "there was nothing to correct"
    assert few / 2 <= many <= 2 * few
    assert abs(many - few) <= few_bound + many_bound


@with_and_without_watchdog
def test_it_says_that_rdpmc_traps_and_reads_two_counters(machine, watchdog):
    seen = tour(machine, watchdog)
    assert any("RDPMC traps" in line for line in seen.console.messages), seen.console.output
    assert set(seen.reports["many"].counts("GUEST")) == {"instructions", "cycles"}
    assert all("RDPMC traps" in reason for reason in seen.reports["many"].unavailable.values())


@with_and_without_watchdog
def test_a_counter_is_left_alone_only_if_the_watchdog_holds_one(machine, watchdog):
    console = tour(machine, watchdog).console
    assert ("watchdog of the Linux host holds" in console.errors) == (watchdog == "on")
    assert sum("left alone" in line for line in console.messages) == (watchdog == "on")


@with_and_without_watchdog
def test_no_event_is_a_silent_zero_when_all_counters_are_wanted(machine, watchdog):
    stat = tour(machine, watchdog).stats["crowd"]
    rows = guest_rows(stat)
    truth = {**LONG.truth, "loads:k": LONG.truth["loads"], "branches": 4 * LONG.runs["work"]}
    assert list(rows) == CROWD[machine].split(",")
    for event, row in rows.items():
        if row["value"] is None:
            assert row["note"] and event != "instructions", stat
        elif event in truth:
            tolerance = 0.001 if row["coverage"] == 1 else 0.1
            assert row["value"] == pytest.approx(truth[event], rel=tolerance), stat
        else:
            assert row["value"] >= 0.9 * truth["instructions"], stat


@with_and_without_watchdog
@pytest.mark.parametrize("method", ["snapshot", "gated"])
def test_stat_counts_by_either_method(machine, watchdog, method):
    stat = tour(machine, watchdog).stats[method]
    rows = guest_rows(stat)
    for event in "instructions", "loads":
        assert rows[event]["value"] == pytest.approx(LOOPS["many"].truth[event], rel=0.001), stat
    stands_in = method == "gated" and rows["instructions"]["method"] == "snapshot"
    assert ("the snapshot method stands in" in stat.run.errors) == stands_in
    if machine == harness.KVM_AMD:
        assert rows["instructions"]["method"] == "snapshot", "KVM drops GuestOnly and HostOnly"


def test_record_samples_the_guest_at_its_period(machine):
    seen = tour(machine, "on")
    seen.record.ended_with(harness.CLEAN)
    periods = [sample.period for sample in perf.samples(seen.recording)]
    assert sum(periods) == pytest.approx(STEADY.truth["instructions"], abs=2 * PERIOD)


def test_the_selftest_passes_but_for_the_method_that_kvm_lacks(machine):
    """KVM drops AMD's GuestOnly and HostOnly bits."""
    lacking = ["plain loop", "with exits", "interrupted"] if machine == harness.KVM_AMD else []
    output = tour(machine, "on").selftest.ended_with(1 if lacking else harness.CLEAN).output
    assert re.findall(r"^FAIL +gated: (.*?)  .*cannot be confined", output, re.M) == lacking
    assert f"{17 - len(lacking)} of 17 checks passed" in output


def two_vms(machine):
    """Their final reports, from a clock at which a switch takes much of a time slice."""
    conf = guests.configuration(*(guests.section(name, LOOPS["few"].args) for name in "ab"))
    run = harness.boot(machine, conf, *guests.ONLY_FINAL_REPORT, faults="mhz=100 nmi-watchdog=on",
                       seconds=BOOT_SECONDS).ended_with(harness.CLEAN)
    return [run.reports(name)[-1] for name in "ab"]


def test_two_vms_on_a_slow_core_both_finish(machine):
    for final in two_vms(machine):
        assert final.state.startswith("finished")
        assert final.counts("GUEST")["instructions"] == pytest.approx(
            LOOPS["few"].truth["instructions"], rel=0.001)


def test_two_vms_on_a_slow_core_take_turns(machine):
    assert all("PREEMPT" in final.exits for final in two_vms(machine))


def test_without_a_pmu_there_are_exits_and_time_but_no_counts(machine):
    run = LOOPS["many"].boot(machine, faults="pmu=off", seconds=BOOT_SECONDS)
    assert any(re.fullmatch(r"(Intel VMX|AMD SVM), 1 core, no counters", line)
               for line in run.messages), run.output
    assert not run.final.counts("GUEST") and set(run.final.unavailable) == set(report.EVENTS)
    assert run.final.exits["CPUID"]["count"] == 1000
    report.check_sums(run.final)
    guest_ticks, bound = ticks(run.final)
    # On Bochs a tick is an instruction, or one of the 24 rounds of the REP in a round of "work".
    truth = LOOPS["many"].truth["instructions"] + 23 * LOOPS["many"].runs["work"]
    assert abs(guest_ticks - truth) <= bound < truth


@pytest.mark.parametrize("name, settings, complaint", [
    ("bochs-intel", "nmi-watchdog=on", "nmi-watchdog is for kvm-intel, kvm-amd"),
    ("kvm-amd", "nmi-watchdog=1", "nmi-watchdog must match on|off"),
    ("kvm-amd", "hybrid=on", "hybrid is for bochs-intel"),
    ("kvm-intel", "uart=com9", "uart must match"),
    ("kvm-intel", "nmi-watchdog=on pmu=off mhz=1", "mhz must match"),
])
def test_each_setting_is_checked_for_the_layer_that_takes_it(name, settings, complaint):
    done = subprocess.run([harness.LAB, "setup", name], env={**os.environ, "TALLY_LAB": settings},
                          capture_output=True, text=True, timeout=harness.BOOT_SECONDS)
    assert done.returncode == harness.BAD_INPUT and complaint in done.stderr
