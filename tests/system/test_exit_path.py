"""The instructions that are slow on silicon, counted by the lab for single exits."""
import pytest

import audit
import report

ROUND_TRIPS = ("cpuid", "port", "hypercall", "mmio")


def round_trips(machine, method):
    seen = [audit.per_operation(machine, method)[name] for name in ROUND_TRIPS]
    assert [trip["entries"] for trip in seen] == [1] * len(seen)
    return seen


def test_the_snapshot_method_reads_each_counter_once_in_each_direction(machine):
    assert {trip["rdpmc"] for trip in round_trips(machine, "snapshot")} == {2 * len(report.EVENTS)}


def test_the_gated_method_adds_no_counter_read_to_an_exit(machine):
    assert {trip["rdpmc"] for trip in round_trips(machine, "gated")} == {0}
    assert "Counted by the gated method." in audit.marked_run(machine, "gated").errors


@pytest.mark.parametrize("method", audit.METHODS)
def test_round_trips_touch_no_msr(machine, method):
    assert {(trip["rdmsr"], trip["wrmsr"]) for trip in round_trips(machine, method)} == {(0, 0)}
    # The audit does see MSRs: a timer needs the real APIC.
    assert audit.per_operation(machine, method)["busy_timer"]["wrmsr"] > 0
