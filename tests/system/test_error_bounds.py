"""Where the cost of a world switch varies, a correction says how far off it may be."""
import re
import types

import pytest

import harness
import report
import sessions
from guests import Counted

EXITS = 20_000
MARKED = Counted(long_stretch=230, cpuid=EXITS, mark=1)


@harness.shared
def with_jitter(machine):
    """The audit's figures include the calibration guest's few, and on AMD each VMRUN."""
    noise = " speculation=10" if machine != harness.BOCHS_INTEL else ""
    run = MARKED.boot(machine, "--deterministic", "--verbose", "--summary",
                      faults=f"jitter=20 audit=on{noise}")
    lines = re.findall(r"audit: core=0 side=guest level=\w+ entries=(\d+) (.*)", run.errors)[-2:]
    own = sum(int(number) for _, rest in lines
              for number in re.findall(r"(?:^| )(?:slow-)?cycles=(\d+)", rest))
    vmruns = 0 if machine == harness.BOCHS_INTEL else int(lines[0][0])
    return types.SimpleNamespace(run=run, cycles=own - vmruns)


def test_under_jitter_the_audits_cycles_lie_within_the_bound(machine):
    seen = with_jitter(machine)
    final = seen.run.final
    bound = final.events("BOUND", "GUEST")
    assert 0 < abs(final.counts("GUEST")["cycles"] - seen.cycles) <= bound["cycles"]
    assert bound["cycles"] < (final.events("RAW", "GUEST")["cycles"] - seen.cycles) * 0.2
    assert bound["instructions"] == bound["tsc"] == 0
    assert final.counts("GUEST")["instructions"] == MARKED.truth["instructions"]
    report.check_sums(final)


@pytest.mark.machines(harness.QEMU_AMD)
def test_speculative_loads_are_corrected_although_they_never_repeat(machine):
    final = with_jitter(machine).run.final
    bound, raw = final.events("BOUND", "GUEST")["loads"], final.events("RAW", "GUEST")["loads"]
    assert 0 < bound < (raw - final.counts("GUEST")["loads"]) / 2
    assert raw - final.counts("GUEST")["loads"] > 50 * EXITS


def test_the_summary_shows_bounds_and_warns_of_a_wide_one(machine):
    run = with_jitter(machine).run
    bound = run.final.events("BOUND", "GUEST")["cycles"]
    assert re.search(rf"error bound of cycles +{bound:,}  \(\d+\.\d\d%\)", run.output)
    assert re.search(r"Warning: the error bound passes 5% of GUEST.*: cycles", run.output)
    assert "leave out what an exit does to caches and predictors" in run.output


@pytest.mark.machines(harness.QEMU_AMD)
def test_stat_warns_of_wide_bounds_but_not_of_an_emulators_real_time(machine):
    stat = sessions.boot_and_stat(machine, *Counted(cpuid=2000).args, "-e", "instructions,cycles",
                                  "-v", faults="jitter=20")
    assert "error bound of instructions" not in stat.text
    assert sessions.number(stat.cells("error bound of cycles")[0]) > 2000
    assert float(stat.cells("error bound of seconds")[0]) > 0
    assert re.search(r"Warning: the error bound passes 5% of GUEST.*: cycles\.\n", stat.text)
    assert "leave out what an exit does to caches and predictors" in stat.text
