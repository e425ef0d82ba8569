"""Round trips of a guest without an operating system: tests/guests/bare/cost.c."""
import audit
import guests
import harness
import table

SCENARIO = "cost=1000"
OPERATIONS = dict(zip(audit.OPERATIONS, ["CPUID", "Port", "Hypercall", "MMIO", "Self-IPI",
                                         "Timer, busy", "Timer, halted"]))
# Counters lent, and what the guest does first.
SETUPS = {"counters = 0": (0, ""), "counters = 2, idle": (2, ""),
          "counters = 2, counting": (2, "count ")}


def costs(run: harness.Run) -> list[int]:
    seen = guests.findings(run)
    return [seen[f"cost.{name}"] for name in OPERATIONS]


def measure(machine: str, counters: int, first: str) -> list[int]:
    conf = guests.configuration(guests.small("guest", first + SCENARIO, counters=counters))
    return costs(harness.boot(machine, conf, *audit.LEAN).ended_with(harness.CLEAN))


def show(machines: list[str]) -> None:
    table.show("Instructions from a bare guest, medians of 1,000. Timers: from deadline to return.",
               ["Machine", "VM", *OPERATIONS.values()],
               [[machine, name, *measure(machine, *setup)]
                for machine in machines for name, setup in SETUPS.items()])
