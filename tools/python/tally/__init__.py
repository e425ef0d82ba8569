"""Boot, count, sample and trace machines that run Tallyvisor. See docs/libraries.md."""
from ._native import BadInput, Error, MachineFailed, TimedOut
from .catalog import KnownEvent, events
from .config import Config, ConfiguredVM
from .counter import Counter, Event
from .machine import (VM, Core, GuestFailed, Info, Machine, ProgramResult, Upload, WorkingSet, boot,
                      connect)
from .metric import KnownMetric, MetricValue, metrics
from .probe import Probe
from .reading import CoreRow, Correction, Count, Reading, Reason, Side, VcpuRow
from .stream import Place, Sample, Sampler, TableRow, Tracer, TraceRecord

__all__ = ["BadInput", "Config", "ConfiguredVM", "Core", "CoreRow", "Correction", "Count",
           "Counter", "Error", "Event", "GuestFailed", "Info", "KnownEvent", "KnownMetric",
           "Machine", "MachineFailed", "MetricValue", "Place", "Probe", "ProgramResult", "Reading",
           "Reason", "Sample", "Sampler", "Side", "TableRow", "TimedOut", "TraceRecord", "Tracer",
           "Upload", "VM", "VcpuRow", "WorkingSet", "boot", "connect", "events", "metrics"]
