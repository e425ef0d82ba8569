"""A set of events on the target."""
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from . import _native, metric
from .reading import Reading


@dataclasses.dataclass(frozen=True)
class Event:
    """`note` says what a substitute really counts, or why the event is not `available`.

    `unit` is "ns" for a time. `gated` and `corrected` hold from the first start on.
    """
    name: str
    generic: str | None
    note: str | None
    selector: int
    gated: bool
    corrected: bool
    available: bool = True
    unit: str | None = None


class Counter:
    """Made by Machine.counter(). It covers the whole machine unless it is attached."""

    def __init__(self, handle: int, call: Callable[..., Any],
                 vm_name: Callable[[int], str], metrics: _native.Handle | None = None) -> None:
        self._handle: int | None = handle
        self._metrics = metrics
        self._machine_call, self._vm_name = call, vm_name
        self._names = [event.name for event in self.events]

    def __enter__(self) -> "Counter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, name: str, *arguments: object) -> Any:
        if self._handle is None:
            raise _native.wrong_state("the counter is closed")
        return _native.check(self._machine_call(f"set_{name}", self._handle, *arguments))

    @property
    def events(self) -> list[Event]:
        info = self._call("info").contents
        events = info.events.contents
        return [Event(_native.decode(event.name), _native.decode_optional(event.generic),
                      _native.decode_optional(event.note), event.selector[0] or event.selector[1],
                      info.gated[index], info.corrected[index],
                      any(event.selector) or event.source != 0, "ns" if event.source else None)
                for index, event in enumerate(events.list[:events.count])]

    @property
    def multiplexed(self) -> bool:
        return bool(self._call("info").contents.multiplexed)

    @property
    def note(self) -> str | None:
        """Such as the name of a fallback."""
        return _native.decode_optional(self._call("info").contents.note)

    def attach_vm(self, name: str) -> None:
        self._call("attach_vm", _native.encode(name))

    def attach_cores(self, cores: Iterable[int]) -> None:
        numbers = _native.core_list(cores)
        self._call("attach_cores", numbers, len(numbers))

    def start(self) -> None:
        self._call("start")

    def stop(self) -> None:
        self._call("stop")

    def read(self, *, reasons: bool = False, exit_times: bool = False) -> Reading:
        """The totals over all the times that it has been started."""
        flags = reasons * _native.READ_REASONS | exit_times * _native.READ_EXIT_TIMES
        return Reading(self._call("read", flags), self._names, self._vm_name)

    def metrics(self, reading: Reading) -> list[metric.MetricValue]:
        """Those that it was opened with, over all the vCPUs of one of its readings."""
        if reading._events is not self._names:
            raise _native.BadInput("the reading is not of this counter")
        events = self._call("info").contents.events
        return metric.compute(self._metrics, events, reading) if self._metrics else []

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            self._machine_call("set_close", handle)
