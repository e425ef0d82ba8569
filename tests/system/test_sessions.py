"""stat, vm, console and mpstat on a running machine, which the tests take turns with."""
import io
import re
import signal

import pandas
import pytest

import guests
import harness
import sessions
from guests import Counted
from sessions import number

CPUIDS, ROUNDS = 1000, 100_000
KNOWN = Counted(work=5000, cpuid=CPUIDS, ring3=139, exceptions=113)
INSTRUCTIONS = KNOWN.truth["instructions"]
LOADS = {harness.QEMU_AMD: ("ls_dispatch:LD_DISPATCH", "r0129"),
         harness.BOCHS_INTEL: ("hsw::mem_uops_retired:ALL_LOADS", "r81d0")}
MANY = "instructions:k", "loads:k", "stores:k", "branches:k", "loads:u", "stores:u", "branches:u"


@pytest.fixture(scope="module")
def live(machine):
    with sessions.running(machine, guests.section("known", KNOWN.args, autostart="no"),
                          guests.small("marks", f"regions={ROUNDS}", autostart="no"),
                          guests.small("echo", "echo", autostart="no"),
                          guests.small("brief", "steady=300", autostart="no"),
                          guests.small("pair", "smp=2", "4M", cores="0-1", autostart="no"),
                          guests.small("busy", "spin", cores=1, autostart="no"),
                          args=("--host-cores", 2)) as running:
        yield running


@pytest.mark.quick
def test_three_spellings_give_one_exact_count(live, machine):
    spellings = [f"{name}:G" for name in ("loads", *LOADS[machine])]
    stat = live.count_run("known", "-e", ",".join(spellings), "-x,")
    assert stat.counts == dict.fromkeys(spellings, KNOWN.truth["loads"])


@pytest.mark.quick
@pytest.mark.parametrize("method", ["snapshot", "gated"])
def test_both_methods_are_exact_and_the_levels_add_up(live, method):
    stat = live.count_run("known", "--method", method, "--json", "-e", "instructions:G",
                          "-e", "instructions:uG,instructions:kG,loads:G")
    whole, user, kernel, loads = (row["value"] for row in stat.objects)
    assert (whole, loads) == (INSTRUCTIONS, KNOWN.truth["loads"])
    assert user + kernel == whole and user > 0
    assert {(row["method"], row["coverage"]) for row in stat.objects} == {(method, 1)}


def test_separated_values_are_in_perfs_columns_and_the_order_given(live):
    stat = live.count_run("known", "-x,", "-e", "loads:H,instructions,cycles:G,stores:k,loads:GH")
    assert [row[2] for row in stat.rows] == ["loads:H", "instructions:G", "instructions:H",
                                             "cycles:G", "stores:kG", "stores:kH", "loads:GH"]
    value, unit, _, nanoseconds, percent, metric, metric_unit = stat.rows[3]
    assert (unit, percent, metric_unit) == ("", "100.00", "per instruction") and int(nanoseconds)
    assert metric == f"{int(value) / INSTRUCTIONS:.4f}"
    assert stat.counts["loads:GH"] == KNOWN.truth["loads"] + stat.counts["loads:H"]
    assert ':"loads:G":' in live.count_run("known", "-x:", "-e", "loads:G").text


def test_raw_counts_hold_the_entries_overhead(live):
    guest, host = live.count_run("known", "--json", "-e", "instructions").objects
    assert guest["raw"] > guest["value"] + CPUIDS and guest["corrected"]
    raw = live.count_run("known", "-x,", "--raw", "-e", "instructions:G")
    assert raw.counts["instructions:G"] > INSTRUCTIONS + CPUIDS
    assert host["side"] == "HOST" and host["value"] > 0


def test_json_loads_into_pandas_with_a_row_for_each_run_and_reason(live, machine):
    stat = live.stat("--vm", "known", "-r", 3, "--json", "--per-reason", "-e", "instructions")
    frame = pandas.read_json(io.StringIO(stat.text), lines=True)
    guest, cpuid = frame[frame.side == "GUEST"], frame[frame.reason == "CPUID"]
    assert list(zip(guest.run, guest.value)) == [(run, INSTRUCTIONS) for run in (1, 2, 3)]
    assert set(cpuid.exits) == {CPUIDS + 2 * 139} and (cpuid.value > 10 * CPUIDS).all()
    assert (0 < cpuid.p50_ns).all() and (cpuid.p50_ns <= cpuid.p99_ns).all()
    assert (cpuid.mean_ns <= 1.04 * cpuid.max_ns).all()
    assert set(zip(frame.vm, frame.core, frame.machine, frame.modelled, frame.memory)) == {
        ("known", 0, machine, True, 4 << 20)}
    assert set(frame.vendor) == {"Intel" if machine == harness.BOCHS_INTEL else "AMD"}
    assert frame.cpu.str.contains("CPU").all()


def test_reasons_add_up_to_the_host(live):
    stat = live.count_run("known", "-x,", "--per-reason", "-e", "instructions:H")
    counts = {row[0]: int(row[1]) for row in stat.rows if row[3] == "instructions:H"}
    assert counts.pop("all") == sum(counts.values()) and "CPUID" in counts
    assert {len(row) for row in stat.rows} == {8}


def test_repeats_restart_the_vm_and_give_mean_and_deviation(live):
    table = live.stat("--vm", "known", "-r", 3, "-e", "instructions")
    assert table.cells("instructions")[:3] == [f"{INSTRUCTIONS:,}", "+-", "0.00%"]
    assert "vm known (mean of 3 runs)" in table.text
    stat = live.stat("--vm", "known", "-r", 2, "-e", "instructions:G", "-x,")
    assert stat.rows[0][:4] == [str(INSTRUCTIONS), "", "instructions:G", "0.00%"]


@pytest.mark.quick
def test_regions_marked_in_ring_3_are_all_that_is_counted(live):
    events = "-x,", "-e", "instructions:uG,instructions:kG,branches:G"
    marked, whole = live.count_run("marks", "--regions", *events), live.count_run("marks", *events)
    assert marked.counts["branches:G"] == 3 * ROUNDS and marked.counts["instructions:kG"] == 0
    assert 0 <= marked.counts["instructions:uG"] - 6 * ROUNDS < 20
    assert whole.counts["instructions:uG"] > 12 * ROUNDS
    assert "No region was open" in live.count_run("known", "--regions").text


def test_intervals_add_up_to_the_whole_run(live):
    event = "-x,", "-e", "instructions:uG"
    whole = live.count_run("brief", *event).counts["instructions:uG"]
    with harness.tally_session("stat", "--port", live.port, "--vm", "brief", "-I", 50, *event,
                               "-o", "-") as session:
        session.expect("instructions")
        live.tally("vm", "start", "brief")
        rows = [line.split(",") for line in session.finish().ended_with(0).output.splitlines()]
    assert sum(int(row[1]) for row in rows) == whole
    assert [float(row[0]) for row in rows] == sorted({float(row[0]) for row in rows})


def test_a_vm_and_cores_are_counted_at_once(live):
    with live.with_vm("busy"):
        both = live.count_run("known", "-C", 1, "-x,", "-e", "instructions:G")
        each = live.stat("-a", "--per-core", "-e", "instructions", "--timeout", 1)
    assert [row[0] for row in both.rows] == ["known", "CPU1"]
    assert int(both.rows[0][1]) == INSTRUCTIONS and int(both.rows[1][1]) > 0
    idle, busy = re.findall(r"Counts for core \d:\n\n +GUEST +HOST +SELF.*\n +\w+ +(\S+)",
                            each.text)
    assert number(idle) == 0 < number(busy)


def test_a_vm_is_counted_on_all_its_cores(live):
    rows = live.count_run("pair", "--json", "-e", "instructions:G").objects
    assert [(row["vm"], row["vcpu"], row["core"]) for row in rows] == [("pair", 0, 0),
                                                                       ("pair", 1, 1)]
    assert all(row["value"] > 0 for row in rows)


def test_ctrl_c_ends_with_the_counts(live):
    with live.with_vm("busy"), harness.tally_session("stat", "--port", live.port, "--vm", "busy",
                                                     "-I", 100, "-o", "-") as session:
        session.expect("seconds elapsed")
        session.process.send_signal(signal.SIGINT)
        run = session.finish().ended_with(128 + signal.SIGINT)
    assert run.output.count("Counts for vm busy, from ") > 1 and "lab's model" in run.output


def test_the_report_gives_way_and_says_so(live, machine):
    events = MANY[1:7 if machine == harness.QEMU_AMD else 5]
    stat = live.count_run("known", "-x,", "-e", "{" + ",".join(events) + "}:G")
    assert set(stat.coverage.values()) == {100}
    assert stat.counts["loads:k:G"] + stat.counts["loads:u:G"] == KNOWN.truth["loads"]
    live.console.expect(r"known: telem\.\d+>(COVERAGE|NOTE):0:0:loads = ")


@pytest.mark.parametrize("arguments, cause", [
    (("-e", "instrucions"), "instructions"),
    (("--vm", "nobody"), "known"),
    (("-C", 2), "there is no core 2"),
    (("-r", 2), "--vm says which to restart"),
], ids=["typo", "vm", "core", "restart"])
def test_a_refusal_gives_its_reason_and_spares_the_output_file(live, arguments, cause):
    stat = live.stat(*arguments, status=harness.BAD_INPUT)
    assert cause in stat.run.errors and stat.text == "earlier results\n"


def test_vm_does_what_the_console_does(live):
    def state():
        return re.search(r"vm busy: (\w+)", live.tally("vm").output)[1]

    assert live.tally("vm", "start", "busy").output == "vm busy started\n"
    assert state() == "running"
    assert "is already running" in live.tally("vm", "start", "busy", status=2).errors
    live.tally("vm", "pause", "busy")
    assert state() == "paused" and "rip=" in live.tally("vm", "regs", "busy").output
    assert live.tally("vm", "stop", "busy").output == "vm busy stopped\n"
    assert state() == "stopped"


def test_console_carries_keys_and_text_until_the_vm_stops(live):
    with harness.tally_session("console", "echo", "--port", live.port) as session:
        session.await_error("waiting for the VM")
        live.tally("vm", "start", "echo")
        session.expect("echo.ready=1")
        session.send("hello\r")
        session.expect("echo.line=hello")
        session.finish().ended_with(harness.CLEAN)


def test_mpstat_shows_each_core_and_resets(live):
    def guest_seconds(*args):
        line = re.search(r"core 1: elapsed .*", live.tally("mpstat", *args).output)[0]
        return sum(map(float, re.findall(r"guest\S* ([\d.]+)s", line)))

    with live.with_vm("busy"):
        pass
    assert guest_seconds("--reset") > 0
    assert guest_seconds() == 0
