"""tally record, as stock perf reads its files."""
import collections
import contextlib
import os
import pty
import re
import signal
import subprocess
import tempfile
import types
from pathlib import Path

import pytest

import guests
import harness
import perf
from guests import Counted, small

BARE, FLAT_SYMBOLS = guests.FOLDER / "bare.elf", guests.FOLDER / "bare-flat.elf64"
BUSY = guests.FOLDER / "linux" / "busy"
SPLIT = {"sixty": 60, "first_twenty": 20, "second_twenty": 20}
SPLIT_ROUNDS, SPLIT_ROUND_INSTRUCTIONS = 20, 1_000_000
FOREIGN_NMIS = 3063  # three for each instruction after an entry that the lab aims at
EXITING = Counted(work=5000, cpuid=30_000, ring3=139, exceptions=113)


def new_path():
    return Path(tempfile.mkdtemp(dir=harness.scratch_folder().name), "perf.data")


def recording(path, errors):
    assert path.exists(), errors
    return types.SimpleNamespace(path=path, errors=errors, samples=perf.samples(path))


@harness.shared
def record(machine, *args, status=harness.CLEAN, **options):
    harness.lab("setup", machine)
    path = new_path()
    run = harness.tally("record", "--machine", machine, "-o", path, *args, **options)
    return recording(path, run.ended_with(status).errors + run.output)


def of(made, command):
    return [sample for sample in made.samples if sample.command == command]


def bytes_crossed(made):
    return int(re.search(r"(\d+) bytes crossed", made.errors)[1])


def leaves(samples):
    return collections.Counter(sample.names[0] for sample in samples)


def chains(samples, leaf):
    return collections.Counter(tuple(sample.names[1:]) for sample in samples
                               if sample.names[0] == leaf)


def known_profile(machine):
    scenarios = f"split={SPLIT_ROUNDS} bad_frames=1000000 exiting=30000 exits=3000"
    return record(machine, "--deterministic", "-g", "-e", "instructions", "-c", "15013",
                  *guests.bare(scenarios, memory="2M"), faults=harness.slow_clock(machine))


@pytest.mark.quick
def test_a_known_split_with_interrupts_off_is_reported_within_three_points(machine):
    rows, lost = perf.report(known_profile(machine).path)
    shares = {row.name: row.share for row in rows if row.name in SPLIT and row.command == "guest"}
    assert {name: share * 100 / sum(shares.values())
            for name, share in shares.items()} == pytest.approx(SPLIT, abs=3)
    assert lost == 0


@pytest.mark.quick
def test_periods_add_up_to_the_instructions_that_ran(machine):
    split = [sample for sample in known_profile(machine).samples if sample.names[0] in SPLIT]
    assert sum(sample.period for sample in split) == pytest.approx(
        SPLIT_ROUNDS * SPLIT_ROUND_INSTRUCTIONS, rel=0.02)


@pytest.mark.quick
def test_call_chains_are_whole(machine):
    samples = known_profile(machine).samples
    top = "outer", "scenario_split", "guest_main", "start.long_mode"
    assert set(chains(samples, "sixty")) == set(chains(samples, "first_twenty")) == {
        ("inner", *top)}
    assert set(chains(samples, "second_twenty")) == {top}


@pytest.mark.quick
def test_bad_frame_pointers_cut_the_chain_short_and_leave_the_guest_alone(machine):
    made = known_profile(machine)
    assert chains(made.samples, "with_unmapped_frame").most_common(1)[0][0] == ()
    assert chains(made.samples, "with_circular_frame").most_common(1)[0][0] == (
        "scenario_bad_frames",)
    assert "bad_frames.survived=1" in made.errors


@pytest.mark.quick
def test_no_sample_is_billed_to_the_other_side(machine):
    made = known_profile(machine)
    guest, host = of(made, "guest"), of(made, "tallyvisor/guest")
    assert len(guest) + len(host) == len(made.samples)
    assert {file for sample in guest for file in sample.files} <= {"bare.elf", "no-address"}
    files = {file for sample in host for file in sample.files}
    assert files - {"no-address"} == {"tally.so"}
    # SVM holds NMIs back throughout its stubs. On VMX it takes a hit on the entry itself.
    assert "no-address" in files or machine == harness.BOCHS_INTEL
    assert perf.UNKNOWN not in leaves(made.samples)
    assert leaves(guest)[perf.SWITCH] < len(guest) / 20


@pytest.mark.quick
def test_the_hypervisor_is_sampled_inside_its_handlers(machine):
    host = of(known_profile(machine), "tallyvisor/guest")
    deep = [sample for sample in host if len(sample.names) > 2]
    assert len(deep) > 5 and len(leaves(deep)) > 1
    assert any("cpuid" in name or "handle_exit" in name for name in leaves(host))


def flat_rounds(machine):
    """QEMU's samples are throttled by real time, and the last period, however long, has none."""
    return 100 if machine == harness.QEMU_AMD else 5


def several_vms(machine):
    conf = guests.configuration(
        guests.section("old", ("--kernel", guests.FOLDER / "frames32.elf"), memory="2M", cores=1),
        guests.section("flat", guests.bare(f"split={flat_rounds(machine)}", "bare.bin", "2M"),
                       cores=1),
        small("elsewhere", "split=5", cores=0))
    return record(machine, "-g", "-C", "1", "-e", "instructions:G", "-e", "branches:G",
                  "-c", "20011", "--symbols", FLAT_SYMBOLS, "--symbols", BUSY, conf)


def test_chains_of_a_32_bit_guest(machine):
    assert set(chains(of(several_vms(machine), "old"), "leaf")) == {("inner", "outer", "start")}


def test_symbols_name_a_flat_image_and_only_the_vm_that_runs_it(machine):
    made = several_vms(machine)
    assert leaves(of(made, "flat")).most_common(1)[0][0] == "sixty"
    assert FLAT_SYMBOLS.name not in {sample.files[0] for sample in of(made, "old")}
    assert f"{BUSY} is not used" in made.errors


def test_several_events_for_one_side_of_one_core(machine):
    made = several_vms(machine)
    assert {(sample.core, sample.command) for sample in made.samples} == {(1, "old"), (1, "flat")}
    sums = collections.Counter()
    for sample in of(made, "flat"):
        sums[sample.event] += sample.period
    ran = flat_rounds(machine) * SPLIT_ROUND_INSTRUCTIONS
    assert sums == pytest.approx({"instructions:G": ran, "branches:G": ran / 2}, rel=0.05)


def test_without_counters_a_timer_samples_and_says_so(machine):
    nanoseconds = 320_000 if machine == harness.QEMU_AMD else 400_000
    made = record(machine, "--deterministic", "-g", "-c", nanoseconds,
                  *guests.bare("split=20", memory="2M"),
                  faults=f"pmu=off {harness.slow_clock(machine)}")
    assert "sampling by timer" in made.errors
    assert {sample.event for sample in made.samples} == {"cpu-clock"}
    found = leaves(made.samples)
    assert found["sixty"] / sum(found[name] for name in SPLIT) == pytest.approx(0.6, abs=0.06)
    assert chains(made.samples, "sixty").most_common(1)[0][0][:2] == ("inner", "outer")
    assert sum(sample.period for sample in made.samples) == pytest.approx(
        (made.samples[-1].time - made.samples[0].time) * 1e9, rel=0.1)


class Recorder:
    """Runs tally record on a machine that is up, and starts a VM for it."""

    def __init__(self, session, port):
        self.session, self.port = session, port

    @contextlib.contextmanager
    def recording(self, vm, path, *args):
        """Gives the process and its terminal."""
        ours, its = pty.openpty()
        command = [harness.TALLY, "record", "--port", self.port, "--vm", vm, "-o", path, *args]
        with harness.started(command, stdin=subprocess.DEVNULL, stderr=its) as process:
            terminal = harness.Stream(ours, harness.BOOT_SECONDS)
            terminal.expect("waiting for the VM")
            self.session.command(f"vm start {vm}", f"vm {vm} started")
            yield process, terminal
            terminal.expect("crossed the line")
            process.wait(harness.BOOT_SECONDS)
        os.close(ours)
        os.close(its)

    def record(self, vm, *args):
        path = new_path()
        with self.recording(vm, path, *args) as (process, terminal):
            self.session.expect(f"{vm}: telem.*STATE.*\n")
        assert process.returncode == harness.CLEAN, terminal.text
        return recording(path, terminal.text)

    def interrupt(self, vm, *args):
        path = new_path()
        path.write_text("earlier")
        with self.recording(vm, path, *args) as (process, terminal):
            self.session.expect("bad_frames.survived")
            process.send_signal(signal.SIGINT)
        self.session.command(f"vm stop {vm}", f"{vm}: telem.*STATE.*\n")
        assert process.returncode == 128 + signal.SIGINT
        return recording(path, terminal.text)


def listing(shift):
    """The bare guest's symbols as if it had been linked elsewhere, and saved on Windows."""
    lines = subprocess.check_output(["nm", "-n", BARE], text=True).splitlines()
    moved = (f"{int(line[:8], 16) + shift:016x}{line[8:]}\r\n" for line in lines)
    return harness.scratch_file("".join(moved).encode("utf-8-sig"))


@harness.shared
def recordings(machine):
    """The line is paced to 115200 baud in the target's time, which goes by instructions."""
    rounds_per_second = 125 if machine == harness.QEMU_AMD else 100
    faults = f"baud=115200 foreign-nmis={FOREIGN_NMIS} {harness.slow_clock(machine)}"
    idle = {"autostart": "no"}
    conf = guests.configuration(
        small("sleeper", "idle"), guests.section("counted", EXITING.args, **idle),
        small("long", f"split={rounds_per_second * 3 // 2}", **idle),
        small("short", "split=3", **idle), small("medium", "split=200", **idle),
        small("endless", "bad_frames=2000000 idle", **idle))
    port = f"unix:{new_path().parent}/port"
    moved = f"{listing(0x7000_0000)}@0x100000"
    seen = types.SimpleNamespace()
    with harness.session(machine, conf, "--deterministic", "--listen", port, "--set",
                         "link_key=off", *guests.ONLY_FINAL_REPORT, seconds=harness.LINUX_SECONDS,
                         faults=faults) as session:
        session.expect("vm sleeper started")
        recorder = Recorder(session, port)
        seen.counted = recorder.record("counted", "-e", "instructions", "-c", "10007")
        seen.steady = recorder.record("long", "-F", "1000", "--buffer", "4K", "--symbols", BARE)
        # The tool reads on until it hears of the VM's end, and a bar needs 8 KiB to be left then.
        seen.flood = recorder.record("medium", "-g", "-e", "instructions", "-c", "1",
                                     "--buffer", "32K", "--symbols", moved)
        seen.interrupted = recorder.interrupt("endless", "-c", "50021", "--symbols", BARE)
        seen.stale = recorder.record("short", "-c", "20011", "--symbols", FLAT_SYMBOLS)
        seen.timed = recorder.record("short", "-g", "-e", "cpu-clock", "-c", "1")
        seen.run = session.stop_guest("sleeper")
    return seen


def test_guest_counts_stay_exact_while_recording_wherever_an_nmi_lands(machine):
    seen = recordings(machine)
    final = seen.run.reports("counted")[-1]
    EXITING.check(final)
    assert len(seen.counted.samples) > 100
    assert final.events("CORE", "NMIS")["count"] > FOREIGN_NMIS


def test_a_kilohertz_is_sustained_at_115200_baud_with_no_loss(machine):
    made = recordings(machine).steady
    crossed = bytes_crossed(made)
    assert "lost" not in made.errors and perf.report(made.path)[1] == 0
    assert crossed > 4096 * 1.25  # more than the buffer holds
    assert crossed / len(made.samples) < 8


def test_a_frequency_is_reached_by_adapting_the_period(machine):
    """It is the core's rate, so the core's own samples are needed: their share follows the tool."""
    hertz = 10_000 if machine == harness.QEMU_AMD else 1000
    made = record(machine, "--deterministic", "-a", "-F", hertz,
                  *guests.bare("split=50", memory="2M"))
    start, *_, end = (sample.time for sample in of(made, "guest")[100:])
    assert sum(start < sample.time <= end for sample in made.samples) / (end - start) == (
        pytest.approx(hertz, rel=0.03))


@pytest.mark.parametrize("run, vm", [("flood", "medium"), ("timed", "short")])
def test_a_period_of_one_is_throttled(machine, run, vm):
    made = getattr(recordings(machine), run)
    assert "samples were throttled" in made.errors
    assert min(sample.period for sample in made.samples) > 1
    assert recordings(machine).run.reports(vm)[-1].state.startswith("finished")


def test_beyond_the_line_the_buffer_drains_afterwards_and_losses_are_counted(machine):
    made = recordings(machine).flood
    assert re.search(r"\r.*\[#+ +\] +\d\d%.*\r.*\[#+\] 100%", made.errors)
    lost = int(re.search(r"(\d+) samples were lost", made.errors)[1])
    assert perf.report(made.path)[1] == lost > 0
    assert f"wrote {len(made.samples)} samples" in made.errors


def test_a_list_of_symbols_is_moved_to_the_address_given(machine):
    found = chains(of(recordings(machine).flood, "medium"), "sixty")
    assert found.most_common(1)[0][0][:3] == ("inner", "outer", "scenario_split")


def test_another_build_of_the_same_source_gives_no_names(machine):
    made = recordings(machine).stale
    assert set(leaves(of(made, "short"))) - {perf.SWITCH} == {perf.UNKNOWN}
    assert f"{FLAT_SYMBOLS} is not used" in made.errors
    assert "of the samples in vm short have no names" in made.errors


def test_ctrl_c_leaves_a_valid_file_and_keeps_the_old_one(machine):
    made = recordings(machine).interrupted
    assert leaves(made.samples)["with_circular_frame"] > 10
    assert made.path.with_suffix(".data.old").read_text() == "earlier"


@pytest.mark.machines(*harness.EVERY_MACHINE)
def test_thousands_of_foreign_nmis_in_a_cpuid_loop_are_each_accounted_for(machine):
    final = EXITING.boot(machine, faults=f"foreign-nmis={FOREIGN_NMIS}").final
    assert final.events("CORE", "NMIS") == {"count": FOREIGN_NMIS, "unexplained": FOREIGN_NMIS}
    assert 0 < final.exits["NMI"]["count"] <= FOREIGN_NMIS
    # SVM holds back one that falls in the hypervisor, so that it ends the next entry instead.
    assert machine != harness.BOCHS_INTEL or final.exits["NMI"]["count"] < FOREIGN_NMIS
    EXITING.check(final)


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
def test_sampling_by_the_timer_explains_no_nmi(machine):
    conf = guests.configuration(small("sleeper", "idle"),
                                guests.section("counted", EXITING.args, autostart="no"))
    port = f"unix:{new_path().parent}/port"
    with harness.session(machine, conf, "--deterministic", "--listen", port,
                         *guests.ONLY_FINAL_REPORT, faults="foreign-nmis=100") as session:
        session.expect("vm sleeper started")
        assert Recorder(session, port).record("counted", "-e", "cpu-clock", "-F", "10000").samples
        final = session.stop_guest("sleeper").reports("counted")[-1]
    assert final.events("CORE", "NMIS") == {"count": 100, "unexplained": 100}


@pytest.mark.quick
@pytest.mark.parametrize("args, message", [
    (("-c", "5", "-F", "5"), "-c does not go with '-F'"),
    (("-c", "0"), "from 1 to 2147483647"),
    (("--buffer", "2G"), "from 4K to 1G"),
    (("-o", "/nonexistent/perf.data"), "cannot write /nonexistent/perf.data: No such file"),
    (("--call-graph", "lbr"), "branch records; dwarf needs no frame pointers"),
    (("--call-graph", "guess"), "expected fp, dwarf or dwarf,SIZE"),
    (("--call-graph", "dwarf,1M"), "a size from 8 bytes to 252K"),
    (("-p", ","), "expected a PID or a name"),
    (("--symfs", __file__), "it is not a folder"),
    (("-o", "/"), "it is not a regular file"),
    (("--symbols", "/nonexistent"), "No such file"),
    (("--symbols", f"{BARE}@nowhere"), "expected a hexadecimal address"),
    (("--symbols", guests.COUNTED), "no ELF file, bzImage or list of symbols"),
    (("--symbols", __file__), "line 1 is not ADDRESS TYPE NAME"),
])
def test_bad_input_is_refused_before_any_boot(args, message):
    run = harness.tally("record", *args, *guests.bare("idle")).ended_with(harness.BAD_INPUT)
    assert message in run.errors


def test_processes_cannot_be_chosen_in_a_guest_that_is_no_linux(machine):
    run = harness.tally("record", "--machine", machine, "-o", new_path(), "-p", "1",
                        *guests.bare("idle")).ended_with(harness.BAD_INPUT)
    assert "vm guest is sampled without its processes, since" in run.errors
    assert "-p needs a Linux guest" in run.errors
