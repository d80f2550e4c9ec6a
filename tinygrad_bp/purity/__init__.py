"""Watching a Python call, to tell whether anything else could stand in for the next one."""

from .refusal import Refusal, TraceError
