"""Many cores: their numbering, guests that span them, and what guests do to each other."""
import re

import pytest

import guests
import harness
from guests import small

only_on_qemu = pytest.mark.machines(harness.QEMU_AMD)

# Two sockets of three cores with two threads, and a NUMA node for each socket.
SERVER = "smp=sockets=2,cores=3,threads=2 cpu=topoext=on " + " ".join(
    f"qemu-args={word}" for node in (0, 1) for word in (
        "-object", f"memory-backend-ram,id=ram{node},size=128M",
        "-numa", f"node,nodeid={node},memdev=ram{node},cpus={6 * node}-{6 * node + 5}"))


def check_smp(run, vm, vcpus):
    seen = guests.findings(run, vm)
    assert seen["smp.started"] == vcpus - 1
    assert seen["smp.answers"] == seen["smp.rounds"] * (vcpus - 1)
    assert seen["smp.wrong_ids"] == seen["smp.backward_tsc_steps"] == 0
    for vcpu in range(vcpus):
        assert run.reports(vm, vcpu)[-1].counts("GUEST")["instructions"] > 0


@only_on_qemu
@pytest.mark.parametrize("mode, faults", [("x2APIC", ""), ("xAPIC", " cpu=topoext=on,x2apic=off")])
def test_a_machine_with_sparse_apic_ids_is_described_and_used(machine, mode, faults):
    conf = guests.configuration(small("wide", "smp=3", cores="11, 0, 6"),
                                small("twin", "", cores=7))
    run = harness.boot(machine, conf, "--host-cores", 12, "--host-memory", "256M",
                       faults=SERVER + faults)
    run.ended_with(harness.CLEAN)
    assert re.search(f"TSC at .*; {mode}", run.output)
    assert [line for line in run.messages if "APIC ID" in line] == [
        f"core {core}: APIC ID {core + core // 6 * 2}, physical core {core // 2}, "
        f"last-level cache {core // 6}, node {core // 6}" for core in range(12)]
    [warning] = [line for line in run.messages if line.startswith("warning")]
    assert "vm wide (core 6) and vm twin (core 7) have sibling threads" in warning
    check_smp(run, "wide", 3)


@pytest.mark.machines(*harness.EVERY_MACHINE)
def test_a_guest_starts_its_processors_and_they_agree_on_the_time(machine):
    run = harness.boot(machine, *guests.bare("smp=3", memory="2M"), "--vcpus", 3)
    check_smp(run.ended_with(harness.CLEAN), "guest", 3)


@pytest.mark.machines(harness.BOCHS_INTEL)
def test_each_type_of_hybrid_core_gets_its_own_events(machine):
    conf = guests.configuration(small("big", "reread=1", "4M"),
                                small("little", "reread=1", "4M", cores=1))
    run = harness.boot(machine, conf, faults="hybrid=on").ended_with(harness.CLEAN)
    for core, (vm, kind, code) in enumerate([("big", "P-core", "0x0e12"),
                                             ("little", "E-core", "0x0e08")]):
        assert re.search(f"tally: core {core}: APIC ID .*, {kind}", run.output)
        assert re.search(f"tally: core {core}: tlb_misses on .*event {code}", run.output)
        final = run.reports(vm)[-1]
        assert final.lines["NOTE", "core"] == kind
        assert final.counts("GUEST")["tlb_misses"] >= 512  # the pages that it reads


@only_on_qemu
def test_as_many_vms_as_the_limit_share_a_core(machine):
    names = [f"vm{number}" for number in range(64)]
    conf = guests.configuration(*(small(name, "traces") for name in names))
    run = harness.boot(machine, conf, *guests.ONLY_FINAL_REPORT).ended_with(harness.CLEAN)
    for name in names:
        assert set(guests.findings(run, name).values()) == {0}


@pytest.mark.quick
@pytest.mark.parametrize("keys, complaint", [
    ("cores = 0-1, 1", "core 1 is named twice"),
    ("cores = 1", "there is no core 1"),
    ("[vm First]", "(?i)first"),
    ("memory = 1G", "too little memory"),
], ids=["overlap", "missing-core", "same-name", "memory"])
def test_what_does_not_fit_is_refused_with_its_line_before_any_guest_starts(machine, keys,
                                                                            complaint):
    conf = guests.configuration(small("first", ""), f"[vm second]\nkernel = {guests.COUNTED}\n",
                                keys)
    run = harness.boot(machine, conf, "--host-cores", 1, "--host-memory", "256M")
    assert re.search(complaint, re.search(":7: (.*)", run.ended_with(harness.BAD_INPUT).errors)[1])
    assert "started" not in run.output
