"""perf's metrics. See docs/metrics.md."""
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from . import _native
from ._native import decode, decode_optional, encode, library
from .reading import Reading, Side


@dataclasses.dataclass(frozen=True)
class KnownMetric:
    """`note` says why it is unavailable, or else how it differs from perf's."""
    name: str
    description: str
    groups: list[str]
    formula: str
    unit: str
    core_type: str | None
    available: bool
    note: str | None


@dataclasses.dataclass(frozen=True)
class MetricValue:
    """A side that has no value is None, and `note` then says why."""
    name: str
    unit: str
    core_type: str | None
    guest: float | None
    host: float | None
    note: str | None


def _each_metric(function: Any, handle: _native.Handle) -> Iterator[Any]:
    return (each.contents for each in _native.listed(functools.partial(function, handle)))


def read_metrics(pointer: int | None) -> list[KnownMetric]:
    """Closes the catalog."""
    catalog = _native.Handle(pointer, "catalog_close")
    _native.check(library().tally_catalog_add_tables(catalog))
    return [KnownMetric(decode(metric.name), decode(metric.description),
                        [group for group in decode(metric.groups).split(";") if group],
                        decode(metric.formula), decode(metric.unit),
                        decode_optional(metric.core_type), metric.available,
                        decode_optional(metric.note))
            for metric in _each_metric(library().tally_catalog_metric, catalog)]


def metrics(*, cpu: str | None = None, machine: str | None = None) -> list[KnownMetric]:
    """Those of a CPU such as "zen5", of a machine of the lab, or else of this computer."""
    return read_metrics(library().tally_catalog_for_cpu(encode(cpu), encode(machine)))


def compute(chosen: _native.Handle, events: Any, reading: Reading) -> list[MetricValue]:
    values = []
    for index, metric in enumerate(_each_metric(library().tally_metric, chosen)):
        guest, host = (library().tally_metric_compute(chosen, index, events, reading._native, side)
                       for side in (Side.GUEST, Side.HOST))
        values.append(MetricValue(
            decode(metric.name), decode(metric.unit), decode_optional(metric.core_type),
            guest.value if guest.known else None, host.value if host.known else None,
            decode_optional(guest.note or host.note or metric.note)))
    return values
