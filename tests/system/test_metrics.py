"""`tally stat -M` on real boots. tests/unit/test_metrics.c has what the lab does not model."""
import re

import pytest

import guests
import harness
import sessions
from guests import Counted
from wire import tally

KNOWN = Counted(work=5000, cpuid=10)
# A metric of perf's that the lab models, and one that it does not.
MODELLED = {harness.QEMU_AMD: "insn_per_cycle", harness.BOCHS_INTEL: "tma_info_thread_ipc"}
UNMODELLED = {harness.QEMU_AMD: "branch_misprediction_ratio", harness.BOCHS_INTEL: "tma_retiring"}
UNCORE = {harness.QEMU_AMD: "l3_read_miss_latency",
          harness.BOCHS_INTEL: "tma_info_system_dram_bw_use"}


@pytest.fixture(scope="module")
def live(machine):
    harness.fetch("event-tables")
    with sessions.running(machine, guests.section("known", KNOWN.args, autostart="no")) as running:
        yield running


def test_a_metric_is_its_formula_over_the_counts(live, machine):
    names = f"IPC,{MODELLED[machine]},{UNMODELLED[machine]},{UNCORE[machine]}"
    rows = live.count_run("known", "--json", "-M", names).objects
    counts = {(row["event"], row["side"]): row["value"] for row in rows if "event" in row}
    metrics = {(row["metric"], row["side"]): row for row in rows if "metric" in row}
    assert counts["instructions", "GUEST"] == KNOWN.truth["instructions"]
    for side in "GUEST", "HOST":
        ratio = counts["instructions", side] / counts["cycles", side]
        assert metrics["IPC", side]["metric_value"] == pytest.approx(ratio, rel=1e-9)
        assert metrics[MODELLED[machine], side]["metric_value"] == pytest.approx(ratio, rel=1e-9)
        for name, reason in (UNMODELLED, "the lab does not model"), (UNCORE, "only the cores"):
            row = metrics[name[machine], side]
            assert row["metric_value"] is None and reason in row["note"]


@pytest.mark.long
def test_the_table_and_csv_with_runs(live, machine):
    names = f"ipc,{UNMODELLED[machine]}"
    table = live.stat("--vm", "known", "-r", 2, "-M", names, "-e", "branches")
    ratio = KNOWN.truth["instructions"] / sessions.number(table.cells("cycles")[0])
    assert table.cells("branches") and table.cells("IPC")[1] == "+-"
    assert float(table.cells("IPC")[0]) == pytest.approx(ratio, rel=0.01)
    assert re.search(rf"{UNMODELLED[machine]}.* <not supported> +<not supported>", table.text)
    assert re.search(rf"{UNMODELLED[machine]} is not supported: .*lab does not model", table.text)
    rows = live.count_run("known", "-x,", "-M", names, "--method", "gated").rows
    assert len({len(row) for row in rows}) == 1
    values = {row[6].split()[-1]: row[5] for row in rows if not row[2]}
    assert float(values["IPC:G"]) == pytest.approx(int(rows[0][0]) / int(rows[2][0]), rel=0.01)
    assert values[f"{UNMODELLED[machine]}:H"] == "<not supported>"


@pytest.mark.long
def test_intervals_modifiers_and_metrics_alone(live):
    rows = live.stat("-a", "-I", 100, "--interval-count", 2, "--json", "--metric-only",
                     "-M", "CPI:G").objects
    assert [(row["metric"], row["side"]) for row in rows] == [("CPI:G", "GUEST")] * 2
    assert rows[0]["interval"] < rows[1]["interval"]


@pytest.mark.long
def test_topdown_says_why_the_lab_has_none(live):
    table = live.count_run("known", "--topdown")
    assert "<not supported>" in table.text and "not supported: " in table.text
    assert "instructions  " not in table.text.replace("emulated instructions", "")
    assert "did you mean IPC" in live.stat("-M", "IPX", status=harness.BAD_INPUT).run.errors


@pytest.mark.long
def test_python_counts_metrics(live, machine):
    with tally.connect(live.port) as target:
        assert {metric.name for metric in target.metrics() if metric.available} >= {
            "IPC", MODELLED[machine]}
        with target.counter(metrics=["IPC", UNMODELLED[machine]], vm="known") as counter:
            counter.start()
            live.count_run("known", "-e", "instructions")
            reading = counter.read()
            ipc, absent = counter.metrics(reading)
    assert ipc.guest == reading.guest["instructions"].value / reading.guest["cycles"].value
    assert absent.guest is None and "does not model" in absent.note


@pytest.mark.long
def test_known_names_need_no_tables(live, tmp_path, monkeypatch):
    monkeypatch.setenv("TALLY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TALLY_MIRROR", f"file:{tmp_path}")
    assert live.count_run("known", "-M", "IPC", "-e", "branches").cells("IPC")
    assert "did you mean" in live.stat("-e", "cylces", status=harness.BAD_INPUT).run.errors
    assert not (tmp_path / "cache").exists()
    refused = live.stat("-M", "TopdownL1", status=harness.BAD_INPUT)
    assert "could not be downloaded" in refused.run.errors
