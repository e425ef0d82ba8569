"""Follows docs/recipes.md, and checks what each recipe tells its reader to see."""
import re

import pytest

import harness
import manual
import wire
from manual import figures

PAGE = "docs/recipes.md"
BLOCKS, PRIMES, REQUESTS = 5000, 2262, 1000

pytestmark = [pytest.mark.long, pytest.mark.machines(harness.QEMU_AMD)]


@pytest.fixture
def follow(machine, tmp_path):
    """Runs a step in a stand-in for a clone, whose build is the one that is being tested."""
    harness.lab("setup", machine)
    (tmp_path / "docs").symlink_to(manual.SOURCE / "docs")
    (tmp_path / "build").mkdir()
    for name in "tally", "lab", "guests":
        (tmp_path / "build" / name).symlink_to(harness.BUILD / name)
    make, _, start = manual.steps(PAGE, "Before you start")[0].commands.partition("\n")
    assert make == "make all guests"
    return lambda step: manual.run(step, tmp_path, start)


def test_why_a_program_is_slower_in_a_vm(follow):
    count, find = manual.steps(PAGE, "Why is this program slower in a VM?")
    counts = follow(count)
    assert 40 < figures(counts, "cycles")[2] < 60
    assert re.search(r"exit reason .*\n +CPUID ", counts)
    assert BLOCKS <= figures(counts, "CPUID")[0] < BLOCKS + 100
    place = follow(find)
    assert re.search(r"CPUID +(\S+)", place)[1] == f"{BLOCKS:,}"
    line = int(re.search(r"^has_sse42\nchecksum\.c:(\d+)", place, re.MULTILINE)[1])
    source = (manual.SOURCE / "docs/recipes/checksum.c").read_text()
    assert "__cpuid" in source.splitlines()[line - 1]


def test_which_process_it_is(follow):
    (step,) = manual.steps(PAGE, "Which process is it?")
    counts = follow(step)
    rows = [(int(count.replace(",", "")), name) for count, name in
            re.findall(r"^ +([\d,]+) +[\d,]+ +[\d.]+ +[\d,]+ +\d+  (.+)", counts, re.MULTILINE)]
    total = figures(counts, "instructions")[0]
    assert sum(count for count, _ in rows) == total
    assert {name for _, name in rows[:2]} == {"sort", "gzip"}
    assert rows[0][0] + rows[1][0] > total / 2


def test_whether_a_commit_has_regressed(follow):
    (step,) = manual.steps(PAGE, "Did my commit regress?")
    comparison = follow(step)
    old, new = figures(comparison, "exits +-")[:2]
    assert new - old == pytest.approx(BLOCKS, abs=50)
    assert re.findall(r"^(Passed|Failed): (\w+)", comparison, re.MULTILINE) == [
        ("Passed", "instructions"), ("Failed", "exits")]
    assert comparison.endswith("status 4\n")


def test_profiling_and_debugging_a_kernel(follow):
    profile, debug = manual.steps(PAGE, "Profile and debug your own kernel")
    report = follow(profile)
    assert f"guest| {PRIMES}\n" in report
    share, chain = re.search(r"([\d.]+)% .* is_prime *\n(.*?)\n\n", report, re.DOTALL).groups()
    assert float(share) > 80
    assert re.findall(r"\w+", chain) == ["is_prime", "count_primes", "kernel_main", "_start"]
    session = follow(debug)
    assert "count_primes (limit=20000)" in session and f"$1 = {PRIMES}\n" in session
    (first, _), (second, both) = (
        [int(cell.replace(",", "")) for cell in row]
        for row in re.findall(r"([\d,]+) +([\d,]+)  instructions", session))
    assert first < 100 and second > 10**6 and both == first + second


@pytest.mark.machines(harness.BOCHS_INTEL)
def test_a_noisy_neighbour_costs_misses_and_cycles_but_no_instructions(follow):
    (step,) = manual.steps(PAGE, "A noisy neighbour")
    comparison = follow(step)
    instructions, loads, misses, cycles = (
        figures(comparison, f"{event} +GUEST")[:2]
        for event in ("instructions", "loads", "cache-misses", "cycles"))
    assert instructions[0] == instructions[1] and loads[0] == loads[1]
    assert misses[0] < 1000 and misses[1] == pytest.approx(loads[1] / 4, 0.2)
    assert cycles[1] / cycles[0] == pytest.approx(1.9, 0.1)


def test_what_a_request_costs_a_client_and_a_server(follow):
    (step,) = manual.steps(PAGE, "A client and a server")
    counts = follow(step)
    for vm in "server", "client":
        assert f"{vm}| {REQUESTS} requests" in counts
        shown, seen = (text.partition(f"Counts for vm {vm},")[2] for text in (step.sample, counts))
        # Debian's kernel changes with time.
        for row, column in ("instructions", 0), ("instructions", 1), ("exits", 0), ("HLT", 0):
            assert figures(seen, row)[column] == pytest.approx(figures(shown, row)[column], 0.25)
        assert min(figures(seen, "MMIO")[0], figures(seen, "exits")[0] / 2) >= REQUESTS


def test_the_first_boot_of_a_machine(follow, machine, tmp_path):
    """A file stands in for the stick, and a pseudo-terminal for the serial cable.

    The selftest judges ticks, so the emulator's clock must not follow this computer's load.
    """
    write, check, count = manual.steps(PAGE, "The first boot on a real machine")
    stick = tmp_path / "stick"
    follow(manual.Step(write.commands.replace("sudo ", "").replace("/dev/sdX", str(stick))))
    with harness.lab_machine(machine, "--disk", stick, "--deterministic",
                             faults="boot-disk=usb") as line:
        harness.Stream(line.fileno(), harness.BOOT_SECONDS).expect(r"tally: AMD SVM, .*\n")
        with wire.serial_port(line) as (port, _):
            verdicts, counts = (
                follow(manual.Step(step.commands.replace("/dev/ttyUSB0", port), step.sample))
                for step in (check, count))
    assert set(re.findall(r"^(\w{4})  ", verdicts, re.MULTILINE)) == {"pass"}
    assert (tmp_path / "build/recipes/selftest.txt").read_text()
    assert "using machine" not in counts and figures(counts, "instructions")[0] > 10**6


def test_the_readmes_first_example(follow, tmp_path):
    _, step = manual.steps("README.md", "Tallyvisor")
    counts = manual.run(step, tmp_path)
    assert figures(counts, "instructions")[0] > 10 * figures(counts, "instructions")[1] > 0
