"""What was written against the release, or written by it, keeps working. See release.py."""
import csv
import json
import re
import shutil
import sys

import pytest

import guests
import harness
import perf
import release
from release import NEW, OLD

# The tests that boot nothing name the machine too, so as to share its process.
pytestmark = [pytest.mark.machines(harness.QEMU_AMD), pytest.mark.usefixtures("built")]

CPUIDS = 200
KNOWN = guests.Counted(work=3000, cpuid=CPUIDS)
TRUTH = {name: KNOWN.truth[name] for name in ("instructions", "loads", "stores")}
EXACT = ",".join(TRUTH)

# The tool, the tool whose --listen it goes through, and the hypervisor.
MIXTURES = [(OLD, None, NEW), (OLD, NEW, NEW), (OLD, NEW, OLD),
            (NEW, None, OLD), (NEW, OLD, OLD), (NEW, OLD, NEW)]


def configuration():
    return guests.configuration(
        "[hypervisor]\ninterval = 0\n", guests.small("idle", "idle"),
        guests.section("known", KNOWN.args, autostart="no"),
        guests.small("split", "split=20 cpuids=50", autostart="no"),
        guests.small("waits", "idle", autostart="no"))


@pytest.fixture(scope="module")
def built(machine):
    release.build()


@pytest.fixture(scope="module")
def lines(machine, built):
    with release.booted(OLD, machine, configuration()) as old, \
            release.booted(NEW, machine, configuration()) as new:
        yield {OLD: old, NEW: new}


class Client:
    """One version's tool and library, at a port."""

    def __init__(self, version, port, line):
        self.version, self.port, self.line = version, port, line

    def tally(self, *args, **options):
        return self.version.tally(*args, "--port", self.port, **options)

    def stat(self, *args, runs=1):
        return self.tally("stat", "--vm", "known", "-r", runs, "-o", "-", *args).output

    def watch(self, command, vm, path, *args):
        """Has `record` or `trace` follow one run of the VM."""
        with self.version.session(command, "--port", self.port, "--vm", vm, "-o", path,
                                  *args) as session:
            session.await_error("waiting for the VM")
            self.line.type(f"vm start {vm}")
            session.finish().ended_with(harness.CLEAN)
        return path

    def record(self, path):
        return self.watch("record", "split", path, "-g", "-e", "instructions", "-c", 20011,
                          "--symbols", guests.FOLDER / "bare.elf")


def alone(version, lines):
    return Client(version, lines[version].port, lines[version])


@pytest.fixture(params=MIXTURES, ids=lambda mixture: "{}-tool-{}-listen-{}-hypervisor".format(
    *(part or "no" for part in mixture)))
def client(request, lines):
    tool, listener, hypervisor = request.param
    with release.port_through(listener, lines[hypervisor]) as port:
        yield Client(tool, port, lines[hypervisor])


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.long
def test_metrics_work_with_the_old_hypervisor(lines):
    with release.port_through(None, lines[OLD]) as port:
        client = Client(NEW, port, lines[OLD])
        rows = objects(client.stat("--json", "--metric-only", "-M", "IPC"))
        assert [row["side"] for row in rows if row["metric_value"] > 0] == ["GUEST", "HOST"]
        assert "IPC" in client.tally("list", "metric").output


def test_stat_is_exact(client):
    rows = objects(client.stat("--json", "--per-reason", "-e", f"{EXACT},cycles"))
    guest = {row["event"]: row["value"] for row in rows if row["side"] == "GUEST"}
    assert guest.pop("cycles") > 0 and guest == TRUTH
    assert {row["exits"] for row in rows if row["reason"] == "CPUID"} == {CPUIDS}


def test_record_names_the_guests_functions(client, tmp_path):
    samples = perf.samples(client.record(tmp_path / "perf.data"))
    assert {("sixty", "inner"), ("second_twenty", "outer")} <= {
        tuple(sample.names[:2]) for sample in samples if sample.command == "split"}


def test_trace_has_every_exit(client, tmp_path):
    text = client.watch("trace", "known", tmp_path / "trace", "-e", "all").read_text()
    assert text.count(" exit: reason=CPUID ") == CPUIDS and "=?" not in text


def test_vm_starts_pauses_and_stops(client):
    assert client.tally("vm", "start", "waits").output == "vm waits started\n"
    client.tally("vm", "pause", "waits")
    assert "vm waits: paused" in client.tally("vm").output
    assert client.tally("vm", "stop", "waits").output == "vm waits stopped\n"
    assert "is not running" in client.tally("vm", "stop", "waits", status=harness.BAD_INPUT).errors


def check_c_example(program, library, port):
    folder = {"LD_LIBRARY_PATH": str(library.build)}
    assert f"=> {library.build}/libtally.so.0 " in release.output_of("ldd", program, **folder)
    output = release.output_of(program, port, "known", EXACT, **folder)
    found = re.findall(r"(\w+): guest (\d+), host [1-9]\d*, counted 100%", output)
    assert {name: int(count) for name, count in found} == TRUTH


def test_libtally_is_exact(client):
    check_c_example(client.version.build / "examples/count", client.version, client.port)


@pytest.mark.parametrize("hypervisor", [OLD, NEW], ids=str)
def test_a_program_linked_against_the_release_runs_on_todays_library(lines, hypervisor):
    check_c_example(OLD.build / "examples/count", NEW, lines[hypervisor].port)


def test_the_releases_python_package_runs_on_todays_library(machine):
    """It boots a machine and walks every structure of a reading, by the release's sizes."""
    harness.lab("setup", machine)
    output = release.output_of(
        sys.executable, "-B", OLD.source / "tools/examples/exits.py", *KNOWN.args[1:4], "--machine",
        machine, PYTHONPATH=str(OLD.source / "tools/python"),
        TALLY_LIBRARY=str(NEW.build / "libtally.so"))
    assert f"guest: {TRUTH['instructions']} instructions" in output
    assert re.search(rf"^CPUID: {CPUIDS} exits, [1-9]\d* cycles", output, re.MULTILINE)


def test_structures_numbers_and_prototypes_are_the_releases():
    # Trace fields and their like may be added at the end, and a limit may be raised.
    may_grow = re.compile(r"TALLY_(FIELD|POINT|STEP|KIND)_COUNT|TALLY_MAX_(SESSIONS|SETS|STREAMS)")
    old, new = release.interface(OLD), release.interface(NEW)
    assert (old["sizeof(struct tally_count)"], old["offsetof(struct tally_count, raw)"],
            old["TALLY_TIMED_OUT"]) == ("48", "16", "124") and "tally_total" in old
    kept = {name: fact for name, fact in old.items() if not may_grow.fullmatch(name)}
    assert {name: new.get(name) for name in kept} == kept
    assert all(int(new[name], 0) >= int(old[name], 0) for name in old.keys() - kept.keys())


def test_no_symbol_has_left_the_library():
    assert {"tally_connect", "tally_total"} <= release.exported(OLD) <= release.exported(NEW)


def test_exit_reasons_are_those_that_the_release_knows():
    """It calls a reply malformed if that holds any other."""
    old, new = ({name: number for name, number in release.interface(version).items()
                 if name.startswith("TALLY_EXIT_")} for version in (OLD, NEW))
    assert new == old and old["TALLY_EXIT_COUNT"] == "23"


def without_figures(text):
    """Which reasons a run has, beside its CPUIDs, depends on when timers and requests arrive."""
    rows = [row for row in csv.reader(text.splitlines())
            if not re.fullmatch("[A-Z_]+", row[0]) or row[0] == "CPUID"]
    return [[re.sub(r"^[\d.]+", "N", cell) for cell in row] for row in rows]


@pytest.mark.parametrize("runs, args", [
    (1, ()), (2, ("-e", "cycles,instructions:kG")), (1, ("--per-reason", "-e", EXACT)),
    (1, ("-a", "--raw", "-e", "cycles"))], ids=["default", "repeated", "reasons", "cores"])
def test_separated_values_have_the_releases_rows_and_columns(lines, runs, args):
    old, new = (without_figures(alone(version, lines).stat("-x,", *args, runs=runs))
                for version in (OLD, NEW))
    assert new == old and len(old) > 2


def test_json_has_the_releases_rows_and_keys(lines):
    old, new = ({(row["vm"], row["side"], row["reason"], row["event"]): row
                 for row in objects(alone(version, lines).stat("--json", "--per-reason", "-a"))
                 if row["reason"] in (None, "CPUID")} for version in (OLD, NEW))
    assert new.keys() == old.keys() and len(old) > 18
    for name, row in old.items():
        assert row.keys() <= new[name].keys()
        for key, value in row.items():
            assert value is None or type(new[name][key]) is type(value), (name, key)


def page_of(version, path):
    version.tally("report", path, "-o", page := path.with_name(f"{path.name}.{version}.html"))
    return page.read_text()


@pytest.mark.parametrize("writer, reader", [(OLD, NEW), (NEW, OLD)], ids=["old-log", "new-log"])
def test_a_log_opens(lines, tmp_path, writer, reader):
    start = len(lines[writer].log)
    alone(writer, lines).stat("-e", "instructions")
    lines[writer].expect(r"(?s)vm known started.*known: telem\.\d+>STATE.*\n", start)
    (log := tmp_path / "serial.log").write_bytes(lines[writer].log)
    page = page_of(reader, log)
    assert f"{TRUTH['instructions']:,}" in page and "left out" not in page


def test_the_releases_recording_opens(lines, tmp_path):
    assert "second_twenty" in page_of(NEW, alone(OLD, lines).record(tmp_path / "perf.data"))


@pytest.mark.parametrize("args", [(), ("--json",), ("--json", "--by", "reason")],
                         ids=["text", "json", "table"])
def test_the_releases_trace_opens(lines, tmp_path, args):
    page = page_of(NEW, alone(OLD, lines).watch("trace", "known", tmp_path / "trace", *args))
    assert f'CPUID","{CPUIDS}"' in page and "Unreadable" not in page


def test_the_releases_configuration_means_the_same():
    """It has every key, and is read again as the release's `check` wrote it out."""
    written = guests.configuration(
        "[hypervisor]\ninterval = 0.5s\ntelemetry = off\nmitigations = off\nbaud = 9600\n"
        "serial = mmio32 0xfedc9000 48MHz\n", guests.small("plain", "idle"),
        guests.section("full", KNOWN.args, append="'a=\"b c\" # d'", cores="1, 3", counters=2,
                       disk=harness.scratch_file(bytes(4096)), autostart="no", telemetry="on"))
    understood = OLD.tally("check", written).output
    assert "counters = 2" in understood
    for path in written, guests.configuration(understood):
        today = iter(NEW.tally("check", path).output.splitlines())
        assert [line for line in understood.splitlines() if line not in today] == []


@pytest.mark.parametrize("tool, hypervisor", [(OLD, NEW), (NEW, OLD)],
                         ids=["old-tool", "new-tool"])
def test_run_boots_the_other_hypervisor_and_sums_up_its_report(machine, tmp_path, tool, hypervisor):
    harness.lab("setup", machine)
    shutil.copy(tool.build / "tally", tmp_path)
    for name in "tally.efi", "tally.so", "lab":
        (tmp_path / name).symlink_to(hypervisor.build / name)
    run = release.Version(tool.name, tool.source, tmp_path).tally(
        "run", "--machine", machine, *KNOWN.args, *guests.ONLY_FINAL_REPORT, "--summary")
    KNOWN.check(run.final)
    assert re.search(rf"instructions +{TRUTH['instructions']:,} ", run.output + run.errors)
