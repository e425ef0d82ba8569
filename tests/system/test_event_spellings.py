"""perf's ways to write an event, its times, and what becomes of events that cannot be counted."""
import re
import subprocess

import pytest

import guests
import harness
import sessions
from guests import Counted
from wire import tally

pytestmark = pytest.mark.long

KNOWN = Counted(work=300_000, cpuid=10)
INSTRUCTIONS = str(KNOWN.truth["instructions"])
UNSUPPORTED = "<not supported>"
MANY = [f"{name}:{level}" for name in ("instructions", "loads", "stores", "branches", "tlb-misses")
        for level in "ku"]


@pytest.fixture(scope="module")
def live(machine):
    with sessions.running(machine, guests.section("known", KNOWN.args, autostart="no")) as running:
        yield running


def values(stat):
    return {row[2]: row[0] for row in stat.rows}


def test_every_spelling_counts_the_same(live):
    spellings = ["cpu/event=0xc0,umask=0/G", "cpu/instructions/kG", "cpu_core/r0xc0/G",
                 "r0xc0:Gppp", "instructions/period=5/G", "instructions:GPISeb"]
    stat = live.count_run("known", "-x,", "-e", ",".join(spellings),
                          "-e", "{cpu/config=0xc0,name=work/,bpu-read}:G",
                          "-e", "branches:G,cpu/event=192/")
    seen = values(stat)
    assert [seen[name] for name in (*spellings, "work", "cpu/event=192/G")] == [INSTRUCTIONS] * 8
    assert seen["bpu-read:G"] == seen["branches:G"] != "0"
    assert stat.run.errors.count("Nothing precise") == 1


@pytest.mark.parametrize("method", ["snapshot", "gated"])
def test_times_agree_with_the_ticks(live, method):
    rows = live.count_run("known", "--json", "--method", method, "-e",
                          "task-clock,cpu-clock,duration_time,user_time,system_time").objects
    seen = {(row["event"], row["side"]): row for row in rows}
    assert {row["unit"] for row in rows} == {"ns"}
    for side in "GUEST", "HOST":
        clock = seen["task-clock", side]
        assert 0 < clock["value"] == seen["cpu-clock", side]["value"]
        assert clock["value"] == pytest.approx(clock["ns"], abs=1)
    guest = seen["task-clock", "GUEST"]["value"]
    # This guest never leaves ring 0.
    assert [seen[f"{name}_time", "GUEST"]["value"] for name in ("user", "system")] == [0, guest]
    assert seen["duration_time", "GUEST"]["value"] > guest


def test_times_have_perfs_units(live):
    events = "task-clock,duration_time"
    rows = live.count_run("known", "-x,", "-e", events).rows
    assert [row[1:3] for row in rows] == [["msec", "task-clock:G"], ["msec", "task-clock:H"],
                                          ["ns", "duration_time"]]
    assert re.fullmatch(r"\d+\.\d\d", rows[0][0]) and float(rows[0][0]) > 0
    table = live.count_run("known", "-e", events)
    assert table.cells("task-clock")[-1] == "msec"
    assert float(table.cells("task-clock")[0]) == pytest.approx(
        1000 * float(table.cells("seconds")[0]), abs=0.006)
    assert sessions.number(table.cells("duration_time")[0]) == pytest.approx(
        1e9 * float(table.cells("seconds elapsed")[0]), abs=1000)


def test_the_rest_is_counted_beside_what_cannot_be(live, machine):
    reasons = {"cs": "guest's kernel", "sched:sched_switch": "tracepoint", "msr/tsc/": "task-clock",
               "mem:0x1000/8:w": "breakpoints", "cpu_atom/cycles/": "E-cores"}
    if machine == harness.QEMU_AMD:
        reasons["cpu/event=0xc0,any=1/"] = "only on Intel"
    events = ",".join([*reasons, "{" + ",".join(MANY) + "}", "instructions"])
    rows = live.count_run("known", "--json", "-e", events).objects
    seen = {row["event"]: row for row in rows if row["side"] == "GUEST"}
    for name, reason in (reasons | dict.fromkeys(MANY, "need more counters")).items():
        assert seen[name]["value"] is None and reason in seen[name]["note"]
    assert seen["instructions"]["value"] == int(INSTRUCTIONS)
    table = live.count_run("known", "-e", events)
    assert f"{MANY[0]} is unavailable: " in table.text
    assert UNSUPPORTED in " ".join(table.cells("cs"))


def test_a_weak_group_is_split_and_a_pinned_event_keeps_its_counter(live):
    stat = live.stat("--vm", "known", "-r", 5, "-x,", "-e", "{" + ",".join(MANY) + "}:WG",
                     "-e", "loads:GD,branch-misses:G")
    coverage = {row[2]: float(row[5]) for row in stat.rows}
    assert [row[2] for row in stat.rows if row[0] == UNSUPPORTED] == ["branch-misses:G"]
    assert coverage["loads:GD"] == 100 and min(coverage[f"{name}:WG"] for name in MANY) < 100
    assert values(stat)["loads:GD"] == str(KNOWN.truth["loads"])


def record(live, path, events):
    run = live.watch("known", "record", "-o", path, "-e", events)
    return run, int(re.search(r"wrote (\d+) samples", run.errors)[1])


def test_record_takes_an_events_own_period_and_leaves_out_what_it_cannot_sample(live, tmp_path):
    path = tmp_path / "perf.data"
    run, _ = record(live, path, "cpu/event=0xc0,period=100000,name=work/Gpp,cs")
    script = subprocess.run(["perf", "script", "-i", path, "-F", "period,event"], check=True,
                            capture_output=True, text=True, timeout=60).stdout
    # Later ones may be throttled.
    assert script.split()[:2] == ["100000", "work:"]
    assert "event 'cs': it is unavailable" in run.errors and "Nothing precise" in run.errors


def test_record_samples_the_clocks_by_timer(live, tmp_path):
    assert record(live, tmp_path / "perf.data", "task-clock/freq=2000/")[1] > 0
    assert record(live, tmp_path / "perf.data", "cpu-clock/freq=2000/u")[1] == 0


def test_without_a_pmu_the_clocks_still_count(machine):
    with sessions.running(machine, guests.section("known", KNOWN.args, autostart="no"),
                          faults="pmu=off") as live:
        stat = live.count_run("known", "-x,", "-e",
                              "task-clock:G,cycles:G,rc0:G,branches:G,user_time")
    assert [row[0] for row in stat.rows[1:]] == [UNSUPPORTED] * 4 and float(stat.rows[0][0]) > 0
    assert stat.run.errors.count(" is unavailable: ") == 4


def test_python_refuses_an_unavailable_event_unless_asked_to_keep_it(live):
    events = "cs,cpu/event=0xc0,name=work/,task-clock"
    with tally.connect(live.port) as target:
        with pytest.raises(tally.BadInput, match="event 'cs': it is unavailable"):
            target.counter(events)
        counter = target.counter(events, vm="known", keep_unavailable=True)
        counter.start()
        target.command("vm start known")
        target.wait_for_vm("known", timeout=harness.BOOT_SECONDS)
        guest = counter.read().guest
        assert [(event.available, event.unit) for event in counter.events] == [
            (False, None), (True, None), (True, "ns")]
    assert guest["cs"].value is None and guest["work"].value == int(INSTRUCTIONS)
    assert guest["task-clock"].value > 0


def test_a_probe_takes_the_same_spellings_but_no_time(live):
    refused = live.tally("probe", "--vm", "idle", "-e", "hardware:task-clock: { exit() }",
                         status=harness.BAD_INPUT)
    assert "it is a time" in refused.errors
    run = live.watch("known", "probe", "-e", "hardware:r0xc0:pp:100000 { @seen = 1 + 0 * "
                     'counter("cpu/event=0xc0,umask=0/k") }')
    assert "@seen: 1" in run.output


@pytest.mark.machines(harness.QEMU_AMD)
def test_a_programs_times_leave_out_its_guests_boot(machine):
    table = sessions.boot_and_stat(
        machine, "-e", "duration_time,user_time,system_time,task-clock", "--append",
        guests.SHORTEST_BOOT, "--", guests.FOLDER / "linux" / "countdown", 5_000_000, 0,
        seconds=harness.LINUX_SECONDS)
    duration, user, system = (sessions.number(table.cells(f"{name}_time")[0])
                              for name in ("duration", "user", "system"))
    assert duration == pytest.approx(1e9 * float(table.cells("seconds elapsed")[0]), abs=1000)
    assert user > system > 0
    assert (user + system) / 1e6 == pytest.approx(float(table.cells("task-clock")[0]), abs=0.02)
