"""perf's command lines, and the table of differences. Nothing here boots."""
import functools
import re
import subprocess
from pathlib import Path

import pytest

import guests
import harness
import recordings

pytestmark = pytest.mark.quick

PAGE = Path(__file__).parents[2] / "docs" / "perf.md"

# What Linux 6.12's perf has, and Debian 12's may lack or have been built without.
LATER = {
    "stat": "-b --bpf-prog --bpf-counters --bpf-attr-map --per-cluster --per-cache --pfm-events "
            "--metric-no-threshold --record-tpebs",
    "record": "--pfm-events --setup-filter --off-cpu",
}
COMMONEST = {
    "top": "-a -C -d -e -F -c -g --call-graph -p -t -K -U -s -z -E -k -v --stdio --tui",
    "report": "-i -s -n -g -f -q -v -c -d -S -C -t -k --stdio --tui --children --no-children "
              "--header --header-only --percent-limit --pid --tid --time --inline --symfs",
}
VALUES = {"--control": "fd:0", "--call-graph": "fp", "--cputype": "core", "--max-size": "1M",
          "--vmlinux": guests.FOLDER / "bare.elf", "-k": guests.FOLDER / "bare.elf",
          "--symfs": "/", "--source": "/", "-s": "self"}

TARGET_OF_RELEASE = ("vm cpu all-cpus regions kernel initrd append disk memory vcpus set with "
                     "machine host-cores host-memory deterministic timeout verbose port baud "
                     "listen")
RELEASED = {
    "stat": "event method interval-print interval-count repeat working-set working-set-page "
            "per-core per-vm per-reason raw json field-separator output",
    "record": "event count freq call-chains buffer symbols output",
    "top": "delay iterations working-set working-set-page",
}


def tally(*args, **options):
    return subprocess.run([harness.TALLY, *map(str, args)], capture_output=True, text=True,
                          stdin=subprocess.DEVNULL, timeout=harness.BOOT_SECONDS, **options)


def perfs_options(command):
    if command in COMMONEST:
        return COMMONEST[command].split()
    usage, names = (subprocess.run(["perf", command, ask], capture_output=True, text=True)
                    for ask in ("-h", "--list-opts"))
    letters = re.findall(r"^ {4}(-\w)[, ]", usage.stdout + usage.stderr, re.MULTILINE)
    assert len(letters) > 15 and len(names.stdout.split()) > 40
    return [*letters, *names.stdout.split(), *LATER[command].split()]


@functools.cache
def answer(command, option):
    """What the option's row in the table must say, or None if it works."""
    value = [VALUES.get(option, 1)] if takes_value(command, option) else []
    done = tally(command, "-v", option, *value, "--help")
    if said := re.fullmatch(r"tally: perf's \S+ does not apply here: (.*)\n", done.stderr):
        assert done.returncode == harness.BAD_INPUT
        return "Refused: " + plain(said[1])
    assert done.returncode == harness.CLEAN, f"{command} {option}: {done.stderr}"
    said = re.fullmatch(r"tally: note: \S+ changes nothing: (.*)\n", done.stderr)
    return said and "Changes nothing: " + plain(said[1])


def takes_value(command, option):
    return "a value must follow" in tally(command, option).stderr


def plain(text):
    return re.sub("[`']", "", text)


def documented(command):
    rows = re.findall(r"^\| ([a-z, ]+) \| (.*?) \| (.*) \|$", PAGE.read_text(), re.MULTILINE)
    return {option: plain(text) if re.match("Refused: |Changes nothing: ", text) else None
            for commands, options, text in rows if command in commands.split(", ")
            for option in re.findall(r"`(-[-\w]+)`", options)}


@pytest.mark.parametrize("command", ["stat", "record", "top", "report"])
def test_no_option_of_perf_is_unknown_and_the_table_says_what_the_tool_says(command, monkeypatch,
                                                                            tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TALLY_PORT", raising=False)
    table = documented(command)
    own = re.findall(r"--[\w-]+", tally(command, "--help").stdout) + ["--help", "--list-opts"]
    added = [name for name in tally(command, "--list-opts").stdout.split() if name not in own]
    options = {*perfs_options(command), *added, *table}
    assert {option: answer(command, option) for option in options} == {
        option: table.get(option) for option in options}


@pytest.mark.parametrize("command", RELEASED)
def test_the_first_releases_abbreviations_keep_their_meaning(command):
    names = f"{RELEASED[command]} {TARGET_OF_RELEASE} help".split()
    for name in names:
        short = next((name[:length] for length in range(1, len(name))
                      if sum(other.startswith(name[:length]) for other in names) == 1), name)
        said = [tally(command, f"--{form}=?", "--help") for form in (short, name)]
        assert said[0].stdout == said[1].stdout
        assert said[0].stderr.replace(f"'--{short}'", f"'--{name}'") == said[1].stderr


@pytest.mark.parametrize("arguments, cause", [
    ("stat --per-s --per-c", "cannot be both added up"),
    ("stat --inter 5", "could be --interval-print, --interval-count"),
    ("stat --null=1", "no value may follow '--null'"),
    ("stat -ddr", "a value must follow '-r'"),
    ("stat --json-output --no-json -x, -r5 --table", "--table does not go with '-x'"),
    ("stat --all-user --all-kernel", "either --all-user or --all-kernel"),
    ("stat --table", "needs several runs"),
    ("stat --log-fd 99", "not open for writing"),
    ("stat --log-fd 1 -o counts", "--log-fd does not go with '-o'"),
    ("stat --per-cache=L9", "expected L1, L2 or L3"),
    ("stat -g --pfm-events {a,b}", "the groups of '{a,b}'"),
    ("stat -D -1", "nothing can begin the measurement but '--control'"),
    ("stat -D 1-2", "expected milliseconds or -1"),
    ("stat --control fifo:/dev/null", "is no FIFO"),
    ("stat --control fd:99", "Bad file descriptor"),
    ("stat --control here", "expected fifo:CTL[,ACK] or fd:CTL[,ACK]"),
    ("stat record ls", "save them with --json"),
    ("stat --kernel k --append -x --port p --set a", "expected KEY=VALUE"),
    ("record -F 100001 --strict-freq", "above the maximum of 100000"),
    ("record -F fast", "or max"),
    ("record -D 30-40,10-20", "in rising order"),
    ("record -z23", "from 1 to 22"),
    ("record -m 300000", "from 4K to 1G"),
    ("record --switch-output=soon", "expected signal, a size"),
    ("record --switch-max-files 2", "needs '--switch-output'"),
    ("record -o - --timestamp-filename", "a pipe has no name"),
    ("record --vmlinux /none/such", "--symbols /none/such"),
    ("top -k a --no-such", "unknown option '--no-such'"),
    ("report -s dso", "'perf report' sorts the same file"),
])
def test_bad_usage_gets_one_line(arguments, cause):
    done = tally(*arguments.split())
    assert (done.returncode, done.stderr.count("\n")) == (harness.BAD_INPUT, 1)
    assert cause in done.stderr


def test_a_configuration_may_have_any_name_and_options_may_follow_it(tmp_path):
    (tmp_path / "ls").write_text("[vm web]\nkernel = missing\n")
    (tmp_path / "ls").chmod(0o755)
    assert "ls:2: cannot read missing" in tally("stat", "ls", "-r2", cwd=tmp_path).stderr
    assert "ls:2: cannot read" in tally("stat", "./ls", "-r2", cwd=tmp_path).stderr


def test_a_dry_run_writes_nothing(tmp_path):
    done = tally("record", "--dry-run", "-gF99", "ls", "-l", "--no-such", cwd=tmp_path)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (harness.CLEAN, "", [])


def test_report_reads_perf_data_and_takes_perfs_names(tmp_path):
    recordings.shopping(recordings.Program(tmp_path / "program")).save(tmp_path / "perf.data")

    def text(*args):
        done = tally("report", "--stdio", *args, cwd=tmp_path)
        assert done.returncode == harness.CLEAN, done.stderr
        return done.stdout

    assert text() == text("-i", "perf.data", "--children", "--no-children") == text("perf.data")
    assert text("--children") == text("--sort=total") != text()
    assert text("-c", "till") == text("--pid", "till") != text()
    assert tally("report", "-q", cwd=tmp_path).stderr == ""
    assert (tmp_path / "perf.data.html").exists()


@pytest.mark.parametrize("arguments, is_noted", [
    ("--kernel /missing", True), ("--vm guest -- /missing", True), ("-q --kernel /missing", False),
    ("--machine qemu-amd --kernel /missing", False), ("--vm guest sleep 1", False),
    ("-a sleep 1", False), ("-a -- /missing/sleep 1", True), ("--vm web -- sleep 1", False)])
def test_a_note_says_when_the_port_of_the_environment_is_ignored(arguments, is_noted, monkeypatch,
                                                                 tmp_path):
    monkeypatch.setenv("TALLY_PORT", f"unix:{tmp_path}/line")
    done = tally("stat", *arguments.split())
    assert ("$TALLY_PORT is ignored" in done.stderr) == is_noted
    assert ("/missing" if "/missing" in arguments else f"{tmp_path}/line") in done.stderr


def test_a_signal_to_switch_that_comes_before_the_recording_does_not_end_it(tmp_path):
    done = tally("record", "--switch-output", "--port", "exec:kill -USR2 $PPID", cwd=tmp_path)
    assert done.returncode == harness.MACHINE_FAILED, done.stderr
