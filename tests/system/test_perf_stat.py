"""What perf's options do in `tally stat` and `top`, and how few notes there are."""
import os
import re
import signal
import subprocess
import sys

import pytest

import guests
import harness
import sessions
import wire
from guests import Counted, small
from sessions import controlled, number

pytestmark = [pytest.mark.long, pytest.mark.machines(harness.QEMU_AMD)]

KNOWN = Counted(work=5000, ring3=139)
INSTRUCTIONS = KNOWN.truth["instructions"]
ONE_EVENT = ("-e", "instructions:G")
QUICK_LINUX = ("--append", guests.SHORTEST_BOOT)


@pytest.fixture(scope="module")
def running(machine):
    """Two sockets, of two cores each."""
    with sessions.running(machine, guests.section("known", KNOWN.args, autostart="no", cores=2),
                          small("spin", "spin", autostart="no", cores=1),
                          small("split", "split=20", autostart="no", cores=1),
                          args=("--host-cores", 4), faults="smp=sockets=2,cores=2") as it:
        yield it


def test_each_d_adds_events_and_the_missing_ones_share_a_line(running):
    stats = (running.count_run("known", "-x,", *more)
             for more in ((), ("-d",), ("-dd",), ("-d", "--detailed", "-d")))
    names = [[row[2].removesuffix(":G") for row in stat.rows[::2]] for stat in stats]
    assert [len(each) for each in names] == [6, 10, 16, 18]
    assert names[3][:6] == names[0] and names[3][6] == "L1-dcache-loads"
    table = running.count_run("known", "-ddde", "instructions")
    assert number(table.cells("instructions")[0]) == INSTRUCTIONS
    assert table.text.count("the lab does not model") == 1


def test_null_takes_no_counter(running):
    owners = f"{harness.TALLY} list --owners --port {running.port}"
    seen = {null: running.stat("--vm", "idle", *null, "-e", "branches", "sh", "-c", owners)
            for null in ((), ("-n",))}
    assert "tally stat" in seen[()].run.output and "tally stat" not in seen["-n",].run.output
    assert float(seen["-n",].cells("seconds elapsed")[0]) > 0 and "branches" not in seen["-n",].text


def test_levels_groups_and_forms_of_numbers(running):
    def count(*args):
        return running.count_run("known", *ONE_EVENT, *args).cells("instructions:G")[0]

    user, kernel = number(count("--all-user")), number(count("--all-kernel"))
    assert 0 < user < kernel and user + kernel == INSTRUCTIONS
    assert count("--no-big-num") == str(INSTRUCTIONS)
    assert count("--no-big-num", "-B", "--all-user", "--no-all-user") == f"{INSTRUCTIONS:,}"
    many = ",".join(f"{name}:{level}" for name in ("instructions", "loads", "stores", "branches")
                    for level in "uk")
    assert "<not supported>" in running.count_run("known", "-ge", many).text
    assert "<not supported>" not in running.count_run("known", "-e", many).text


def test_no_scale_shows_what_was_counted(running):
    many = ",".join(f"{name}:{level}G" for name in ("instructions", "loads", "stores", "branches")
                    for level in ("", "u", "k"))
    for option, is_scaled in ("--scale", True), ("--no-scale", False):
        rows = running.count_run("split", "--no-scale", option, "--json-output", "-e", many).objects
        rows = [row for row in rows if row["coverage"] < 1 and row["raw"]]
        assert rows and any(row["value"] > row["raw"] for row in rows) == is_scaled


def test_clocks_have_perfs_derived_figures(running):
    stat = running.count_run("split", "-x,", "-e", "task-clock:G,cycles:G,branches:G")
    clock, cycles, branches = stat.rows
    assert clock[1] == "msec" and "CPUs utilized" in clock[6] and 0 < float(clock[5]) <= 1
    assert "GHz" in cycles[6] and "M/sec" in branches[6]
    assert float(cycles[5]) == pytest.approx(int(cycles[0]) / float(clock[0]) / 1e6, rel=0.02)
    assert float(branches[5]) == pytest.approx(int(branches[0]) / float(clock[0]) / 1e3, rel=0.02)


def test_notes_take_one_line_unless_v_and_q_shows_nothing(running):
    args = "stat", "--vm", "known", "-r1"
    brief, whole = (running.tally(*args, *more).errors.split("\n\n")[-1].splitlines()
                    for more in ((), ("-v",)))
    brief = [line for line in brief if not line.startswith("Warning")]
    assert brief == ["Note: 3 events are substitutes; 2 events are uncorrected; cycles and misses "
                     "come from the lab's model (-v explains)"]
    assert len(whole) >= 6 and "loads counts load operations" in whole[0]
    assert running.tally(*args, "-q").errors == ""
    assert running.tally(*args, "-x,", *ONE_EVENT).errors.count("tally: note: ") == 1
    assert running.count_run("known", "-qx,", *ONE_EVENT).counts == {"instructions:G": INSTRUCTIONS}
    brief, whole = (running.tally("top", "--stdio", "-zn1", "-d.1", *more).output
                    for more in ((), ("-v",)))
    assert "3 events are substitutes" in brief and "loads counts" not in brief
    assert "loads counts" in whole


def test_hooks_surround_each_run_and_table_lists_the_runs(running, tmp_path):
    log = tmp_path / "log"
    stat = running.stat("--vm", "idle", "-r3", "--table", "--pre", f"echo pre >>{log}",
                        f"--post=echo post >>{log}", "sh", "-c", f"echo run >>{log}")
    assert log.read_text().split() == ["pre", "run", "post"] * 3
    runs = re.findall(r"^ +(\d) +([\d.]+) +[-+][\d.]+  #+$", stat.text, re.MULTILINE)
    assert [run for run, _ in runs] == ["1", "2", "3"]
    assert sum(float(seconds) for _, seconds in runs) / 3 == pytest.approx(
        float(stat.cells("seconds elapsed")[0]), abs=1e-5)
    failed = running.stat("--vm", "known", "-r2", "--pre", "exit 7", status=7)
    assert "--pre ended with status 7" in failed.run.errors and failed.text == "earlier results\n"


def test_sync_comes_before_each_run(running, tmp_path):
    source, library = tmp_path / "sync.c", tmp_path / "sync.so"
    source.write_text('#include <unistd.h>\nvoid sync(void) { (void)!write(1, "S", 1); }\n')
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    said = subprocess.check_output(
        [harness.TALLY, "stat", "-qSr2", "--vm=idle", "--port", running.port, "printf", "R"],
        env={**os.environ, "LD_PRELOAD": str(library)}, timeout=harness.BOOT_SECONDS)
    assert said == b"SRSR"


def test_repeat_0_shows_each_run_until_it_is_interrupted(running):
    with harness.tally_session("stat", "-r0", "-x,", "-o-", *ONE_EVENT, "--vm", "known",
                               "--port", running.port) as tool:
        for _ in range(3):
            tool.expect(f"{INSTRUCTIONS},,instructions:G,")
        tool.interrupt().ended_with(128 + signal.SIGINT)


def test_append_and_log_fd_keep_what_the_file_had(running, tmp_path):
    path = tmp_path / "counts"
    command = f"{harness.TALLY} stat -x, -e instructions:G --port {running.port} --vm known"
    for rest in (f"-r1 -o {path}", f"-o {path} --append -r1", f"-r1 --log-fd 3 3>>{path}",
                 f"-o {path} --append -- {' '.join(map(str, running.command_for_run('known')))}"):
        subprocess.run(f"{command} {rest}", shell=True, check=True, timeout=harness.BOOT_SECONDS)
    assert [line.split(",")[0] for line in path.read_text().split("\n")[:-1]] == [
        str(INSTRUCTIONS)] * 4


def test_sleep_times_a_running_machine_and_a_command_passes_on_its_status(running, monkeypatch):
    before = running.tally("vm").output.count("\n")
    monkeypatch.setenv("TALLY_PORT", running.port)
    stat = sessions.stat("-a", "sleep", "0.3")
    assert "for all cores" in stat.text and float(stat.cells("seconds elapsed")[0]) >= 0.3
    assert running.tally("vm").output.count("\n") == before
    assert sessions.stat("--vm", "idle", "sh", "-c", "exit 5", status=5).cells("exits")
    harness.tally("trace", "--count", "-C0", "sleep", "0").ended_with(harness.CLEAN)


@pytest.mark.parametrize("option, labels", [
    ("--per-socket", ["S0", "S1"]), ("--per-die", ["S0-D0", "S1-D1"]), ("--per-node", ["N0"]),
    ("--per-cache=l1", ["S0-D0-L1-ID0", "S0-D0-L1-ID1", "S1-D1-L1-ID2", "S1-D1-L1-ID3"]),
    ("--per-cluster", ["S0-D0-CLS0", "S0-D0-CLS1", "S1-D1-CLS2", "S1-D1-CLS3"]),
    ("--per-cache", ["S0-D0-L3-ID0", "S1-D1-L3-ID1"]),
])
def test_cores_are_added_up_by_what_they_share(running, option, labels, tmp_path):
    path = tmp_path / "counts"
    with controlled(tmp_path, "stat", "-ax,", option, *ONE_EVENT, "-o", path, "--port",
                    running.port):
        running.run_once("known")
    rows = [line.split(",") for line in path.read_text().splitlines()]
    assert [(row[0], int(row[1])) for row in rows] == [(it, 4 // len(labels)) for it in labels]
    assert int(rows[len(labels) // 2][2]) >= INSTRUCTIONS > int(rows[0][2]) or len(labels) == 1


def test_python_reads_the_topology(running):
    program = f"import tally; print(tally.connect('{running.port}').topology()['socket'])"
    said = subprocess.check_output([sys.executable, "-c", program], timeout=harness.BOOT_SECONDS,
                                   env={**os.environ, "PYTHONPATH": str(wire.PACKAGE_FOLDER)})
    assert said == b"[0, 0, 1, 1]\n"


def test_no_aggr_shows_each_core_and_json_names_the_socket(running):
    assert [row[0] for row in running.stat("-ax,", "--no-aggr", *ONE_EVENT, "sleep", "0").rows] == [
        f"CPU{core}" for core in range(4)]
    row, = running.count_run("known", "-j", "--per-socket", *ONE_EVENT).objects
    assert (row["core"], row["socket"]) == (2, 1)
    refusal = running.stat("--cputype", "atom", status=harness.BAD_INPUT)
    assert "not a hybrid one" in refusal.run.errors


@pytest.mark.machines(harness.BOCHS_INTEL)
def test_cputype_chooses_the_cores_of_a_hybrid_cpu(machine):
    conf = guests.configuration(guests.section("big", KNOWN.args, cores=0),
                                guests.section("little", KNOWN.args, cores=1))
    stat = sessions.boot_and_stat(machine, conf, "--cputype=atom", "--per-vm", "-x,", *ONE_EVENT,
                                  faults="hybrid=on")
    assert [row[:2] for row in stat.rows] == [["little/CPU1", str(INSTRUCTIONS)]]


def test_control_counts_only_between_enable_and_disable(running, tmp_path):
    path = tmp_path / "counts"
    with controlled(tmp_path, "stat", "-C2", "-D", "-1", "-x,", *ONE_EVENT, "-o", path, "--port",
                    running.port) as (tell, _):
        for command in "ping", "enable", "disable", "enable":
            tell(command)
            running.run_once("known")
    assert path.read_text().startswith(f"{2 * INSTRUCTIONS},")


def test_delay_leaves_the_first_intervals_out_and_the_summary_adds_up_the_rest(running):
    with running.with_vm("spin"):
        args = "--vm", "spin", *ONE_EVENT, "-I", 50, "--summary"
        *rows, summary = running.stat(*args, "-x,", "-D300", "--interval-count=12").rows
        bare = running.stat(*args, "-x,", "--interval-count=1", "--no-csv-summary").rows
        table = running.stat(*args, "--interval-count=2", "--interval-clear").text
    assert rows[0][1] == "<not counted>" and int(rows[-1][1]) >= 0
    assert [float(row[0]) for row in rows] == sorted({float(row[0]) for row in rows})
    assert summary[:2] == ["summary", str(sum(int(row[1]) for row in rows if row[1].isdigit()))]
    assert bare[1][0] == bare[0][1]
    assert table.count("\x1b[H\x1b[2J") == 2 and "in all intervals" in table
    late = running.count_run("known", "-D", 10**8, *ONE_EVENT)
    assert "<not counted>" in late.text and "ended before --delay" in late.text


def test_t_asks_for_the_metrics_of_transactions(running):
    ours, theirs = (running.count_run("known", "-x,", *option)
                    for option in (("-M", "transaction"), ("-T",)))
    assert ours.rows[-1] == theirs.rows[-1] and theirs.rows[-1][-1].endswith("transaction:H")


def test_intervals_go_on_through_repeats(running):
    rows = running.stat("--vm", "known", "-r2", "-I1", "-j", *ONE_EVENT).objects
    assert [sum(row["value"] for row in rows if row["run"] == run) for run in (1, 2)] == [
        INSTRUCTIONS] * 2


def test_latency_alone_shows_the_exits(running):
    table = running.tally("trace", "--latency", "--vm=idle", "sh", "-c", "true").output
    assert table.count("# note:") == 1
    table = harness.tally("trace", "--latency", "--port", running.port, "--vm=known",
                          *running.command_for_run("known")).ended_with(harness.CLEAN).output
    assert re.search(r"^exit +IO .* \d+", table, re.MULTILINE) and "|#" in table


def test_a_command_needs_no_dashes_and_i_leaves_its_children_out(machine):
    stat = sessions.boot_and_stat(machine, *QUICK_LINUX, "-ix,", "--per-process", *ONE_EVENT,
                                  "sh", "-c", "ls -d /; true", seconds=harness.LINUX_SECONDS)
    assert stat.run.output == "/\n"
    assert [row[0].rpartition("-")[0] for row in stat.rows] == ["sh"]


def test_t_chooses_threads_and_a_programs_delay_begins_with_it(machine):
    stat = sessions.boot_and_stat(machine, *QUICK_LINUX, "-x,", "-t", "ls,cat", "--per-thread",
                                  "-D1", *ONE_EVENT, "sh", "-c",
                                  "sleep 3; ls -d /; cat /dev/null; id",
                                  seconds=harness.LINUX_SECONDS)
    assert {row[0].rpartition("-")[0] for row in stat.rows} == {"ls", "cat"}


def test_metrics_cover_only_the_chosen_threads(machine):
    rows = sessions.boot_and_stat(machine, *QUICK_LINUX, "-j", "-t", "ls", "-M", "IPC:G",
                                  "sh", "-c", "ls -d /; id", seconds=harness.LINUX_SECONDS).objects
    instructions, cycles = (sum(row["value"] for row in rows if row.get("event") == event)
                            for event in ("instructions:G", "cycles:G"))
    assert [row["metric_value"] for row in rows if "metric" in row] == [
        pytest.approx(instructions / cycles, rel=0.001)]
