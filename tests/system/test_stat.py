"""`tally stat` on machines that it boots."""
import re

import pytest

import guests
import harness
from guests import Counted
from sessions import boot_and_stat, number

PORT_READS = 20_000
CHEAP = Counted(work=5000, cheap_port=PORT_READS)
COSTLY = Counted(work=5000, costly_port=PORT_READS)
# See bare/steady.c.
STEADY_ROUND = {"instructions": 80_000, "loads": 20_000, "stores": 20_000, "branches": 20_000}
NO_GATING = {harness.QEMU_AMD: "drop-guest-host-bits=on",
             harness.BOCHS_INTEL: "no-global-ctrl-load=on"}


@pytest.mark.quick
def test_table_counts_from_the_first_instruction_and_names_its_caveats(machine):
    table = boot_and_stat(machine, *CHEAP.args, "--per-reason", "-v")
    for event in "instructions", "loads", "stores":
        assert number(table.cells(event)[0]) == CHEAP.truth[event]
    assert number(table.cells("emulated instructions")[0]) == CHEAP.truth["emulated"]
    for side in 0, 1:
        cpi = number(table.cells("cycles")[side]) / number(table.cells("instructions")[side])
        assert table.cells("cycles per instruction")[side] == f"{cpi:.4f}"
    assert number(table.cells("IO")[0]) == PORT_READS + 2
    assert "come from the lab's model" in table.text
    assert re.search(r"Uncorrected.*: cache-misses, tlb-misses\.", table.text)
    assert ("cache-misses counts " in table.text) == (machine == harness.QEMU_AMD)


@pytest.mark.parametrize("faulty", [False, True], ids=["gated", "fallback"])
def test_work_in_a_handler_raises_only_the_host(machine, faulty):
    """With hardware's gating, and on a machine where that silently does nothing."""
    conf = guests.configuration(guests.section("cheap", CHEAP.args),
                                guests.section("costly", COSTLY.args))
    stat = boot_and_stat(machine, conf, "--method", "gated", "-e", "instructions", "--json",
                         faults=NO_GATING[machine] if faulty else "")
    value = {(row["vm"], row["side"]): row["value"] for row in stat.objects}
    assert value["cheap", "GUEST"] == value["costly", "GUEST"] == CHEAP.truth["instructions"]
    assert value["costly", "HOST"] > value["cheap", "HOST"] + 1_000_000
    assert {row["method"] for row in stat.objects} == {"snapshot" if faulty else "gated"}
    assert ("the snapshot method stands in" in stat.run.errors) == faulty


def test_fifteen_events_scale_to_within_three_percent(machine):
    """Five events at three privilege levels each, which no two can share a counter for."""
    names = "instructions", "loads", "stores", "branches", "cycles"
    events = [f"{name}:{level}G" for level in ("", "u", "k") for name in names]
    grouped = ",".join(["{" + ",".join(events[:2]) + "}", *events[2:]])
    # The error falls with the number of slices: 0.4 s of QEMU's time, and 1 s of Bochs's.
    instructions = 50_000_000 if machine == harness.QEMU_AMD else 100_000_000
    rounds = instructions // STEADY_ROUND["instructions"]
    stat = boot_and_stat(machine, *guests.bare(f"steady={rounds}", memory="2M"), "--deterministic",
                         "-e", grouped, "-x,", seconds=harness.LINUX_SECONDS,
                         faults=harness.slow_clock(machine))
    assert list(stat.counts) == events
    for name, each in STEADY_ROUND.items():
        for level, share in ("", 1), ("u", 1 / 2), ("k", 1 / 2):
            assert stat.counts[f"{name}:{level}G"] == pytest.approx(rounds * each * share, rel=0.03)
    assert max(stat.coverage.values()) < 100
    assert stat.rows[0][3] == stat.rows[1][3], "the group was counted for one time"
    assert "took turns" in stat.run.errors


def test_one_guest_at_two_memory_sizes_can_be_compared(machine):
    small, large = (boot_and_stat(machine, *CHEAP.args, *memory, "--per-reason", "-v")
                    for memory in ((), ("--memory", "64M")))
    for row in "instructions", "loads", "IO":
        assert small.cells(row)[0] == large.cells(row)[0]
    for table in small, large:
        assert number(table.cells("exits")[0]) > PORT_READS
        assert number(table.cells("instructions")[1]) > 10 * PORT_READS


@pytest.mark.machines(harness.QEMU_AMD)
def test_repeats_of_a_booted_guest_that_fails_go_to_standard_error(machine):
    run = harness.tally("stat", "--machine", machine, *guests.bare("hypercall exit=1", memory="2M"),
                        "-r", 2, "-e", "instructions").ended_with(harness.GUEST_FAILED)
    assert run.errors.count("vm guest failed") == 2
    assert "(mean of 2 runs)" in run.errors
    assert run.console() and run.output.count(run.console()[0]) == 2


@pytest.mark.machines(harness.QEMU_AMD)
def test_a_dead_event_has_no_count(machine):
    stat = boot_and_stat(machine, *Counted(work=5000).args, "-x,", faults="dead-event=0229")
    rows = {row[2]: row[0] for row in stat.rows}
    assert rows["stores:G"] == "<not supported>" and int(rows["instructions:G"]) > 0
    assert "stores is unavailable: " in stat.run.errors


@pytest.mark.quick
@pytest.mark.parametrize("arguments, cause", [
    ("-I 0", "from 1 to"),
    ("-r 10001", "from 0 to"),
    ("--interval-count 2", "needs '-I'"),
    ("--json -x,", "does not go with '-x'"),
    ('-x"', "without quotation marks"),
    ("--method guess", "snapshot or gated"),
    ("-C 3-1", "--cpu 3-1"),
    ("-o /none/such --port /dev/null", "cannot write /none/such"),
    ("--port /dev/null --memory 1G", "--memory is for a machine to boot"),
])
def test_bad_usage_gets_one_line(arguments, cause):
    run = harness.tally("stat", *arguments.split()).ended_with(harness.BAD_INPUT)
    assert (run.output, run.errors.count("\n")) == ("", 1)
    assert cause in run.errors
