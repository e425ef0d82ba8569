"""`tally compare` and `tally stat --compare`."""
import html
import json
import re
import subprocess

import pytest

import guests
import harness
import release
import sessions
from guests import small

ABOVE_LIMIT = 4
GUEST_INSTRUCTIONS = "instructions", "GUEST"
COUNTDOWN = guests.FOLDER / "linux" / "countdown"


def row(run, value, **keys):
    return {"run": run, "vm": "web", "vcpu": 0, "core": 0, "side": "GUEST",
            "event": "instructions", "value": value, "coverage": 1.0, "corrected": True,
            "method": "snapshot", "note": None, "ns": 1000 + run, "exits": 7, "error_bound": 0,
            "ns_error_bound": 0, "cpu": "Some CPU", "tsc_khz": 2000000, "machine": None,
            "memory": 1 << 20, **keys}


def runs(*values, **keys):
    return [row(run, value, **keys) for run, value in enumerate(values, 1)]


def text_of(rows):
    return "".join(json.dumps(it) + "\n" for it in rows)


def file_of(rows):
    if not isinstance(rows, (bytes, str)):
        rows = text_of(rows)
    return harness.scratch_file(rows.encode() if isinstance(rows, str) else rows)


def compare(a, b, *args, status=harness.CLEAN):
    return harness.tally("compare", file_of(a), file_of(b), *args).ended_with(status)


def parsed(text):
    whole = json.loads(text)
    return {**whole, **{(it["event"], it["side"]): it for it in whole["rows"]}}


def result(a, b, *args, **options):
    return parsed(compare(a, b, "--json", *args, **options).output)


OLD, NEW = runs(1000, 1001, 999), runs(1100, 1101, 1099)


def test_the_table_has_the_change_its_interval_and_a_verdict():
    text = compare(OLD, NEW).output
    assert re.search(r"instructions +GUEST +1,000 +1,100 +\+10.00% +\+9.76% to \+10.24% +higher\n",
                     text)
    assert re.search(r"seconds +GUEST .* noise\n", text) and re.search(r"exits .* same\n", text)
    assert "Warning" not in text
    assert result(NEW, OLD)[GUEST_INSTRUCTIONS]["verdict"] == "lower"
    assert result(OLD, OLD)[GUEST_INSTRUCTIONS]["verdict"] == "noise"
    assert result(OLD, NEW, "--confidence", "99.9%")[GUEST_INSTRUCTIONS]["low"] < 9.4
    assert result(OLD, runs(1100, 1101, 1099, error_bound=100))[GUEST_INSTRUCTIONS][
        "verdict"] == "noise"


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "notes": lambda text: (b'tally: note: {x}\n{"run": 1, "mine": 2}\n{"run": "fast\n\0\xff{"a"'
                           + text.encode() + b'{"run": 3, "metric": "IPC"}\nbye {'),
    "ci log": lambda text: re.sub("(?m)^(?=.)", "2026-01-01T00:00:00Z \x1b[0m", text),
    "jq -sS": lambda text: json.dumps([json.loads(line) for line in text.splitlines()], indent=2,
                                      sort_keys=True),
    "appended": lambda text: re.sub(r'"run": \d', '"run": 1', text),
    "summary": lambda text: text + text.replace('"vm"', '"summary": true, "vm"'),
    "named twice": lambda text: re.sub("(.*\n)", r"\1\1", text),
    "with its side": lambda text: text.replace("instructions", "INSTRUCTIONS:Gp"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_means_the_same_however_it_was_saved(way):
    seen, clean = result(OLD, SAVED[way](text_of(NEW))), result(OLD, NEW)
    assert (seen["rows"], seen["warnings"], seen["b"]["runs"]) == (clean["rows"], [], 3)


def test_intervals_vcpus_and_reasons_add_up_and_their_times_count_once():
    rows = [row(1, 10, interval=interval, vm=vm, vcpu=vcpu, event=event, side=side, reason=reason,
                ns=ns, exits=exits)
            for interval in (0.5, 1.0) for vm, vcpu in (("a", 0), ("a", 1), ("b", 0))
            for event in ("instructions", "cycles")
            for side, reason, ns, exits in (("GUEST", None, 100, 3), ("HOST", "IO", 20, 1),
                                            ("HOST", "CPUID", 30, 2))]
    rows.insert(0, row(1, None, interval=0.1, vm="a", ns=0, exits=0))
    seen = result(rows, rows + rows)
    assert (seen["a"]["runs"], seen["b"]["runs"]) == (1, 2)
    assert {(it["event"], it["side"]): it["b"] for it in seen["rows"]} == pytest.approx({
        GUEST_INSTRUCTIONS: 60, ("cycles", "GUEST"): 60, ("seconds", "GUEST"): 600e-9,
        ("instructions", "HOST"): 120, ("cycles", "HOST"): 120, ("seconds", "HOST"): 300e-9,
        ("exits", None): 18})
    assert any("several VMs" in text for text in seen["warnings"])
    assert result(rows, rows, "--vm", "b")[GUEST_INSTRUCTIONS]["a"] == 20
    assert "it has a b" in compare(rows, rows, "--vm", "c", status=harness.BAD_INPUT).errors


def metric(run, value, **keys):
    return {"run": run, "vm": "web", "vcpu": None, "core": None, "side": "GUEST", "metric": "CPI",
            "metric_value": value, "core_type": None, "coverage": 1.0, "note": None,
            "cpu": "Some CPU", "tsc_khz": 2000000, "machine": None, **keys}


def with_metric(*values, **keys):
    return [it for run, value in enumerate(values, 1)
            for it in (row(run, 1000), metric(run, value, **keys))]


def test_metrics_are_compared_and_can_have_limits():
    old, new = with_metric(0.5, 0.501, 0.499), with_metric(0.6, 0.601, 0.599, vm=None)
    text = compare(old, new, "--fail-above", "cpi=5%", status=ABOVE_LIMIT).output
    assert re.search(r"CPI +GUEST +0.5 +0.6 +\+20.00% .* higher\n", text)
    assert re.findall("Warning: (.*)", text) == [
        "Metrics have no error bounds, so these intervals show only how runs vary: CPI."]
    only = [metric(1, value, cpu="Other") for value in (1, 2, 3)]
    seen = result(old, only)
    assert (seen["b"]["runs"], seen["CPI", "GUEST"]["b"]) == (3, 2)
    assert "The machines differ" in str(seen["warnings"])
    namesake = with_metric(5, 5, metric="Instructions")
    seen = result(namesake, namesake)
    assert (seen[GUEST_INSTRUCTIONS]["a"], seen["Instructions", "GUEST"]["a"]) == (1000, 5)


def test_metrics_are_never_added_up():
    def means(rows, *args):
        seen = result(rows, rows, *args)
        assert seen["a"]["runs"] == 1
        return {it["event"]: it["a"] for it in seen["rows"]}

    vms = [metric(1, 1, vm="a"), metric(1, 2, vm="b")]
    assert (means(vms), means(vms, "--vm", "b")) == ({"CPI [vm a]": 1, "CPI [vm b]": 2}, {"CPI": 2})
    assert means([metric(1, it + 1, vm=None, socket=it) for it in (0, 1)]) == {
        "CPI [socket 0]": 1, "CPI [socket 1]": 2}
    assert means([metric(1, 1, core_type="P-core"), metric(1, -2, core_type="E-core")]) == {
        "CPI [P-core]": 1, "CPI [E-core]": None}
    intervals = [metric(1, it, interval=it) for it in (1, 2)]
    assert means(intervals) == {"CPI": None} and "--summary" in compare(intervals, OLD).output
    assert means([*intervals, metric(1, 1.25, summary=True)]) == {"CPI": 1.25}


def test_the_tasks_of_a_vcpu_share_one_error_bound():
    def tasks(value):
        return [row(run, value, comm="sh", pid=pid, tid=pid, error_bound=10)
                for run in (1, 2) for pid in range(10)]
    seen = result(tasks(100), tasks(110))[GUEST_INSTRUCTIONS]
    assert seen["low"] == pytest.approx(100 * (1090 / 1010 - 1))


@pytest.mark.parametrize("b, warning", [
    (runs(1, 2, cpu="Other"), "The machines differ: cpu is Some CPU in A and Other in B"),
    (runs(1, 2, tsc_khz=3000000), "2000 MHz in A and 3000 MHz in B"),
    (runs(1, 2, machine="qemu-amd"), "The machines differ: machine"),
    (runs(1, 2, memory=5), "The settings differ: memory"),
    (runs(1, 2, method="gated"), "another method"),
    (runs(1, 2, file_requests=4), "fetched or written while B was counted, in 8 requests"),
    (runs(1, 2, coverage=0.5), "are scaled"),
    (runs(1, None, 2), "not counted throughout are left out: instructions"),
    (runs(None, note="no such event"), "instructions was not counted: no such event"),
    (runs(1), "B has only one run"),
    (OLD + runs(1, cpu="Other"), "The runs of B are not alike: cpu"),
])
def test_what_else_may_explain_a_difference_is_said(b, warning):
    assert warning in compare(OLD, b).output


def test_single_runs_get_no_interval():
    seen = result(runs(100), runs(120), "--fail-above", "instructions=1%", status=ABOVE_LIMIT)
    assert [seen[GUEST_INSTRUCTIONS][key] for key in ("low", "verdict")] == [None, "one run"]
    assert "-r 5" in seen["warnings"][0]


def events(guest, host):
    return [row(run, value + run, event=event, side=side) for run in (1, 2, 3)
            for event in ("branches", "cycles:u", "cpu/event=0xc0,umask=0/")
            for side, value in (("GUEST", guest), ("HOST", host))]


@pytest.mark.parametrize("limits, status, said", [
    ("branches=11%", 0, "Passed: branches of GUEST"),
    ("branches=10%", 0, "Undecided: branches of GUEST changed by +10.00%, which is within"),
    ("Branch-Instructions=9.5%", ABOVE_LIMIT, "Failed"),
    ("branches:H=11%", ABOVE_LIMIT, "Failed: branches of HOST changed by +50.00%"),
    ("branches:GH=11%", ABOVE_LIMIT, "Passed: branches of GUEST"),
    ("exits=0%, cpu-cycles:Gu = 5 %", ABOVE_LIMIT, "Passed: exits"),
    ("exits,cpu/event=0xc0,umask=0/H=40%", ABOVE_LIMIT, "limit of 40%"),
    ("cycles=50%", harness.BAD_INPUT, "Error: cycles of GUEST was not counted in A or B"),
    ("branches=1%,brunches=50%", harness.BAD_INPUT, "brunches"),
])
def test_limits_give_the_status(limits, status, said):
    run = compare(events(100000, 100000), events(110000, 150000), "--fail-above", "time=99%",
                  "--fail-above", limits, status=status)
    assert said in run.output and bool(run.errors) == bool(status)


def test_a_limit_is_not_failed_by_noise_nor_passed_by_what_was_not_counted():
    limit = "--fail-above", "instructions=1%"
    assert "but may be noise" in compare(OLD, runs(900, 1300), *limit).output
    assert "not counted in B (none here)" in compare(
        OLD, runs(None, note="none here"), *limit, status=harness.BAD_INPUT).errors
    compare(runs(0, 0), OLD, *limit, status=ABOVE_LIMIT)
    compare(OLD, NEW, *limit, "-o", "/dev/full", status=harness.MACHINE_FAILED)


@pytest.mark.parametrize("b, args, cause", [
    ("", "", "no rows of `tally stat --json`"),
    ("100,,instructions:G\n", "", "no rows"),
    (text_of(NEW)[:-30], "", "the row at line 3 is cut short"),
    (text_of(runs(1, "many")), "", 'line 2: "value" is not as stat writes it'),
    (text_of(runs(-1)), "", "is not as stat writes it"),
    (text_of(runs(1, side="guest ")), "", '"side" is not'),
    ('{"a":' * 10000, "", "no rows"),
    *((text_of(NEW), f"--fail-above {limit}", "EVENT=PERCENT%")
      for limit in ("cycles", "cycles=1", "=1%", "cycles=nan%", "cycles=1%x", "cycles=1%,")),
    (text_of(NEW), "--fail-above cycles=-1%", "below 0%"),
    (text_of(NEW), "--confidence 0.95", "from 50"),
    (text_of(NEW), "third", "unexpected argument"),
], ids=lambda value: value[:30])
def test_bad_input_is_refused(b, args, cause):
    assert cause in compare(OLD, b, *args.split(), status=harness.BAD_INPUT).errors


def test_users_text_stays_text(tmp_path):
    odd = "`` <b>*x* [a](b) www.example.com \\"
    path = tmp_path / f"{odd}|\n# y"
    path.write_text(text_of(runs(1, 2, event=f"{odd}|", cpu=f"\x1b[2J{odd}")))
    assert "\x1b" not in harness.tally("compare", file_of(OLD), path).output
    markdown = harness.tally("compare", file_of(OLD), path, "--markdown").output
    page = subprocess.run(["cmark-gfm", "--unsafe", "-e", "table", "-e", "autolink"], text=True,
                          input=markdown, capture_output=True, check=True).stdout
    assert set(re.findall(r"<(\w+)", page)) == {
        "ul", "li", "code", "table", "thead", "tbody", "tr", "th", "td"}
    assert html.unescape(page).count(odd) == 3
    assert {line.count(" | ") for line in markdown.splitlines() if line[:2] == "| "} == {6}


@pytest.mark.parametrize("args, cause", [
    (("--compare", "true"), "--compare"),
    (("--compare", "true", " "), "command B is empty"),
    (("--compare", "'true", "true"), "closing quotation mark"),
    (("--compare", "true", "no-such-program"), "cannot run no-such-program"),
    (("--compare", "true", "true", "--", "ls"), "two commands"),
    (("--compare", "true", "true", "-I", "100"), "does not go with"),
    (("--compare", "true", "true", "-r", "0"), "does not go with"),
    (("--fail-above", "cycles=1%", "--", "true"), "--compare is needed"),
])
def test_commands_that_cannot_be_compared_are_refused_before_booting(args, cause):
    errors = harness.tally("stat", *args).ended_with(harness.BAD_INPUT).errors
    assert cause in errors and "using machine" not in errors


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
def test_real_files_of_both_releases_agree_on_a_guest_of_known_length(machine):
    release.build()
    # In real time, the release measures a wrong TSC rate when this computer is busy.
    args = "--json", "-e", "instructions,cycles", "--machine", machine, "--deterministic", "-r", 2
    block = next(name for name in guests.Counted.ledger() if name != "once")
    short, long = guests.Counted(**{block: 1000}), guests.Counted(**{block: 2000})
    old = release.OLD.tally("stat", *args, *short.args).errors
    new = harness.tally("stat", *args, "--per-reason", *long.args).ended_with(harness.CLEAN).errors
    seen = result(old, new, "--fail-above", "instructions=1%", status=ABOVE_LIMIT)
    assert [seen[GUEST_INSTRUCTIONS][side] for side in "ab"] == [
        short.truth["instructions"], long.truth["instructions"]]
    assert "A has no error bounds" in str(seen["warnings"])
    assert "machines differ" not in str(seen["warnings"])


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
def test_real_intervals_of_several_vms_add_up(machine):
    conf = guests.configuration(small("a", "smp=2 sleep=300", cores="0-1"), small("b", "sleep=300"))
    stat = sessions.boot_and_stat(machine, "--json", "-a", "-I", 100, "--per-reason", "--summary",
                                  "-M", "IPC", conf)
    seen = result(stat.text, stat.text)
    assert seen["IPC", "GUEST"]["a"] == pytest.approx(
        seen[GUEST_INSTRUCTIONS]["a"] / seen["cycles", "GUEST"]["a"], rel=0.001)
    for side in "GUEST", "HOST", "SELF":
        rows = [it for it in stat.objects
                if (it.get("event"), it["side"], it["summary"]) == ("instructions", side, False)]
        assert seen["instructions", side]["a"] == sum(it["value"] for it in rows)
        assert seen["seconds", side]["a"] == pytest.approx(sum(it["ns"] for it in rows) / 1e9)
    assert seen["a"]["runs"] == 1


COUNT_WORDS = """#include <stdio.h>
#include <string.h>
int main(void)
{
    char line[4096];
    long words = 0;
    while (fgets(line, sizeof(line), stdin))
        for (size_t i = 0, n = strlen(line); i < %s; i++)
            if (line[i] == ' ')
                words++, line[i] = '_';
    printf("%s %%ld\\n", words);
}
"""


@pytest.mark.long
def test_two_commands_take_turns_and_a_regression_fails_its_limit(machine, tmp_path):
    for name, end in ("old", "n"), ("new", "strlen(line)"):
        subprocess.run(["cc", "-O2", "-static", "-xc", "-", "-o", tmp_path / name], text=True,
                       input=COUNT_WORDS % (end, name), check=True)
    harness.lab("setup", machine)
    with harness.tally_session(
            "stat", "--machine", machine, "--append", guests.SHORTEST_BOOT, "--deterministic",
            "--compare", tmp_path / "old", f"'{tmp_path}/new' 'a | b'", "-r", 3, "--json",
            "-e", "instructions:u,branches", "--fail-above", "instructions:u=1%",
            "-o", tmp_path / "result", seconds=harness.LINUX_SECONDS) as session:
        session.send(("word " * 50 + "\n") * 20)
        run = session.finish().ended_with(ABOVE_LIMIT)
    assert run.output == "old 1000\nnew 1000\n" * 4
    seen = parsed((tmp_path / "result").read_text())
    user = seen["instructions:u", "GUEST"]
    assert (seen["a"]["runs"], seen["b"]["runs"], user["verdict"]) == (3, 3, "higher")
    assert user["low"] > 20


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
def test_two_commands_on_a_running_machine(machine):
    def stat(a, b, *args, **options):
        return running.stat("--append", guests.SHORTEST_BOOT, "--compare", a, b, *args,
                            seconds=harness.LINUX_SECONDS, **options)

    with sessions.running(machine, args=("--host-memory", "1G", "--host-cores", 3)) as running:
        seen = parsed(stat(f"{COUNTDOWN} 1000000 0", f"{COUNTDOWN} 2000000 0", "--json", "-r", 2,
                           "--warmup", 0, "--per-process", "-e", "instructions:u", "-M", "CPI",
                           "--fail-above", "CPI=1000%").text)
        assert seen["CPI", "GUEST"]["b"] > 0 and seen["limits"][0]["event"] == "CPI"
        user = seen["instructions:u", "GUEST"]
        assert user["b"] - user["a"] == pytest.approx(2_000_000, rel=0.001)
        failed = stat("echo $((1 + 1))", "exit 4", status=harness.GUEST_FAILED)
        assert failed.run.output == "2\n2\n" and failed.text == "earlier results\n"
        assert "command B ended with status 4" in failed.run.errors
        assert "add it with -e" in stat("true", "true", "--fail-above", "branches=1%",
                                        status=harness.BAD_INPUT).run.errors
