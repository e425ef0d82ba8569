"""What perf's options do in `tally record` and `report`."""
import os
import re
import signal
import statistics
import subprocess

import pytest

import guests
import harness
import perf
import sessions
from guests import small
from sessions import controlled

pytestmark = [pytest.mark.long, pytest.mark.machines(harness.QEMU_AMD)]

ONE_EVENT = ("-e", "instructions:G")
BARE = guests.FOLDER / "bare.elf"
QUICK_LINUX = ("--append", guests.SHORTEST_BOOT)


@pytest.fixture(scope="module")
def running(machine):
    with sessions.running(machine, small("spin", "spin", autostart="no"),
                          small("split", "split=10", autostart="no"), args=("--deterministic",),
                          faults=harness.slow_clock(machine)) as it:
        yield it


def record(running, path, *args, vm="split", period=10_007):
    return running.tally("record", "--vm", vm, "--symbols", BARE, "-o", path, *ONE_EVENT,
                         f"-c{period}", *args, *running.command_for_run(vm))


def functions(path):
    """By `tally report`."""
    return harness.tally("report", "--stdio", "--no-children", "-ns", "symbol", "-i",
                         path).ended_with(harness.CLEAN).output


def test_compressed_and_piped_recordings_are_read_by_perf_and_by_tally(running, tmp_path):
    plain, packed, piped, both = (tmp_path / name for name in ("plain", "packed", "piped", "both"))
    record(running, plain, "-g", "-TP", "--sample-cpu", "-m", "512")
    record(running, packed, "-gz")
    piped.write_bytes(record(running, "-", "-g").output.encode("latin-1"))
    both.write_bytes(record(running, "-", "-gz9").output.encode("latin-1"))
    assert packed.stat().st_size < plain.stat().st_size / 3
    for path in plain, packed, piped, both:
        samples = perf.samples(path)
        assert statistics.mode(each.names[0] for each in samples) == "sixty"
        assert sum(each.period for each in samples) == pytest.approx(10_000_000, rel=0.02)
        assert re.search(r"[\d.]+%.* sixty", functions(path))
    script = subprocess.check_output(["perf", "script", "-i", "-"], input=piped.read_bytes())
    assert b"instructions:G" in script and b"sixty" in script


def test_what_a_recording_keeps(running, tmp_path):
    def samples(*args, **options):
        run = record(running, tmp_path / "data", *args, **options)
        return perf.samples(tmp_path / "data"), run.errors

    assert samples("-nq") == ([], "")
    assert max(len(sample.names) for sample in samples("-g")[0]) > 2
    assert {len(sample.names) for sample in samples("--call-graph=fp,2")[0]} <= {1, 2}
    assert {len(sample.names) for sample in samples("-g", "--user-callchains")[0]} == {1}
    assert samples("--all-user")[0] == [] and samples("--all-kernel")[0]
    kept, errors = samples("--max-size", "560B")
    assert len(kept) == 10 and "reached --max-size" in errors
    assert len(samples("--overwrite", "--mmap-pages=1")[0]) == 4096 // 56
    assert perf.run(tmp_path / "data", "buildid-list")
    samples("-B")
    header = subprocess.check_output(["perf", "report", "--header-only", "-i", tmp_path / "data"])
    assert b"BUILD_ID" in header.partition(b"missing features")[2]


def test_the_frequency_has_a_maximum(running, tmp_path):
    for rate in "max", "200000":
        run = running.tally("record", "-F", rate, "-o", tmp_path / "data", "--timeout", 0.1)
        assert "sample_freq=100000" in perf.run(tmp_path / "data", "evlist", "-F")
        assert ("-F is lowered" in run.errors) == (rate != "max")


def test_control_and_signals_divide_a_recording(running, tmp_path):
    path = tmp_path / "data"
    with controlled(tmp_path, "record", "-C0", "-D-1", *ONE_EVENT, "-c10007", "-o", path,
                    "--switch-output", "--switch-max-files=3",
                    "--port", running.port) as (tell, tool):
        for parts, command in enumerate(("enable", "ping", "disable", "enable"), 1):
            tell(command)
            running.run_once("split")
            if parts < 4:
                tool.process.send_signal(signal.SIGUSR2)
                while os.pread(tool.errors.fileno(), 1 << 20, 0).count(b"wrote") < parts:
                    tell("ping")
    parts = sorted(tmp_path.glob("data.*"))
    assert all(re.fullmatch(r"data\.\d{16}", part.name) for part in parts)
    assert [bool(perf.samples(part)) for part in parts] == [True, False, True]


def test_a_recording_switches_by_size_or_by_time_or_has_the_time_in_its_name(running, tmp_path):
    for name, option in ("size", "--switch-output=1K"), ("time", "--switch-output=1s"):
        with running.with_vm("spin"), harness.tally_session(
                "record", "--vm=spin", option, "-o", tmp_path / name,
                "--port", running.port) as tool:
            tool.await_error("wrote")
            tool.interrupt()
        assert len(list(tmp_path.glob(f"{name}.*"))) >= 2
    record(running, tmp_path / "once", "--timestamp-filename")
    assert len(list(tmp_path.glob("once*"))) == len(list(tmp_path.glob("once.2*"))) == 1


def test_delays_of_a_recording_go_by_the_machines_clock(machine, tmp_path):
    harness.tally("record", "--machine", machine, "--deterministic", "-e", "cpu-clock", "-F1000",
                  "-D", "200-250,300-320", "-o", tmp_path / "data",
                  *guests.bare("split=60", memory="2M"),
                  faults=harness.slow_clock(machine)).ended_with(harness.CLEAN)
    times = [sample.time for sample in perf.samples(tmp_path / "data")]
    ms = [round(1000 * (time - times[0])) for time in times]
    assert len(ms) == pytest.approx(70, abs=2)
    assert all(each <= 50 or 99 <= each <= 120 for each in ms)


@pytest.mark.parametrize("args, command, has_kernel_callers", [
    (("-i", "--user-callchains"), "sh", False), (("-t", "ls", "--kernel-callchains"), "ls", True)])
def test_a_recording_of_some_threads_and_parts_of_chains(machine, tmp_path, args, command,
                                                         has_kernel_callers):
    harness.tally("record", "--machine", machine, *QUICK_LINUX, "--per-process", "-g", *ONE_EVENT,
                  "-c20011", "-o", tmp_path / "data", *args, "sh", "-c", "ls -d /; true",
                  seconds=harness.LINUX_SECONDS).ended_with(harness.CLEAN)
    samples = perf.samples(tmp_path / "data")
    assert command in {sample.command for sample in samples}
    assert len({sample.pid for sample in samples}) == 1
    files = {file for sample in samples for file in sample.files[1:]}
    assert any("libc" in file for file in files) != has_kernel_callers
    assert any("vmlinu" in file for file in files) == has_kernel_callers
