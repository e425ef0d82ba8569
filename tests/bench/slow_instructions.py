"""How often the host runs the instructions that take far more than a cycle on silicon."""
import audit
import table
from bare_guest import OPERATIONS

COLUMNS = {"entries": "Exits", **{name: name.upper() for name in audit.SLOW_INSTRUCTIONS}}


def rows(machine: str) -> list[table.Row]:
    snapshot, gated = (audit.per_operation(machine, method) for method in ("snapshot", "gated"))

    def cell(operation: str, column: str) -> str:
        both = [f"{method[operation][column]:.0f}" for method in (snapshot, gated)]
        return " / ".join(dict.fromkeys(both))

    return [[machine, title, *(cell(operation, column) for column in COLUMNS)]
            for operation, title in OPERATIONS.items()]


def show(machines: list[str]) -> None:
    table.show("Run by the host for one operation; snapshot / gated where the methods differ.",
               ["Machine", "Operation", *COLUMNS.values()],
               [row for machine in machines for row in rows(machine)])
