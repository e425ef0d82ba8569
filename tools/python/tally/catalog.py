"""The events that a CPU has."""
import dataclasses
import functools

from . import _native
from ._native import decode, decode_optional, encode, library

_SUPPORTED, _NEEDS_UMASK = 0, 1


@dataclasses.dataclass(frozen=True)
class KnownEvent:
    """`name` can be given to counter(). `note` says why not, or what a substitute really counts."""
    name: str
    alias: str | None
    description: str
    available: bool
    note: str | None
    code: int | None
    generic: bool
    core_type: str | None


def read_catalog(pointer: int | None, perf: bool) -> list[KnownEvent]:
    """Closes it. An event that needs a umask appears only with each of them."""
    catalog = _native.Handle(pointer, "catalog_close")
    if perf:
        _native.check(library().tally_catalog_add_tables(catalog))
    found = _native.listed(functools.partial(library().tally_catalog_entry, catalog))
    return [KnownEvent(":".join(map(decode, filter(None, (entry.name, entry.umask)))),
                       decode_optional(entry.alias), decode(entry.description),
                       entry.support == _SUPPORTED, decode_optional(entry.note),
                       entry.code if entry.has_code else None, entry.generic,
                       decode_optional(entry.core_type))
            for entry in (each.contents for each in found) if entry.support != _NEEDS_UMASK]


def events(*, cpu: str | None = None, machine: str | None = None,
           perf: bool = False) -> list[KnownEvent]:
    """Those of a CPU such as "zen4", of a machine of the lab, or else of this computer.

    `perf` adds the events of perf's tables, which are downloaded if they are missing.
    """
    return read_catalog(library().tally_catalog_for_cpu(encode(cpu), encode(machine)), perf)
