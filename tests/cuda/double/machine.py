"""The cards, their memory and their streams.

Work runs at once, but each stream keeps a vector clock of the work that it is known to follow.
Two accesses to the same memory that no clock orders are a race, whatever they happened to give.
"""

import threading
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.array_utils import byte_bounds


class RaceError(AssertionError):
    """On a card, the result would depend on timing."""


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


@dataclass
class Card:
    size: int = 2**30
    pool_limit: int = 0
    used: int = 0
    peak: int = 0
    operations: int = 0
    float64_ratio: int = 2
    compute_capability: str = "90"


class _PerThread(threading.local):
    def __init__(self):
        self.cards, self.streams, self.linalg = [0], {}, "ignore"


@dataclass
class Machine:
    cards: list = field(default_factory=lambda: [Card(), Card()])
    has_driver: bool = True
    missing: str = ""
    """The name of a CUDA library that is not installed."""
    tf32: bool = False
    dry: bool = False
    """Whether products, sums and raw kernels are only counted, and leave their results unset."""
    work: Counter = field(default_factory=Counter)
    """Bytes read and written on the cards, flops of products, launches, and waits of the host.

    Each operand counts once, as if caches were perfect. A launch is a kernel, a copy or a call of
    a library, whatever that launches itself. The copies that CuPy makes unasked count too.
    """
    crowding: int = 0
    """The most entries that one thread block of a CuPy reduction has had to add up."""
    faults: dict = field(default_factory=dict)
    """Per factorisation: "status" to fail with finite rubbish, "nan" to claim success with NaN."""
    staged: list = field(default_factory=list)
    """The dtype and the bytes of each copy from pinned memory."""
    uploaded: int = 0
    """Bytes sent from ordinary memory."""
    downloaded: int = 0
    pinned_buffers: int = 0
    finished: dict = field(default_factory=dict)
    """The clock of what the host has waited for."""
    in_flight: list = field(default_factory=list)
    default_streams: dict = field(default_factory=dict)
    thread: _PerThread = field(default_factory=_PerThread)

    def launch(self, *arrays, flops=0, launches=1):
        self.work.update(bytes=sum(a.nbytes for a in arrays), flops=flops, launches=launches)

    def require(self, library):
        if self.missing == library:
            raise RuntimeError(f"CuPy failed to load {library}")

    def wait_for(self, clock):
        self.work["waits"] += 1
        for _, _, source, sent in self.in_flight:
            if source.tobytes() != sent:
                raise RaceError("a pinned buffer changed while its copy was in flight")
        _advance(self.finished, clock)
        self.in_flight = [c for c in self.in_flight if c[1] > self.finished.get(c[0], 0)]

    def send(self, source, stream):
        if any(np.may_share_memory(source, copy[2]) for copy in self.in_flight):
            raise RaceError("a pinned buffer was refilled while its copy was in flight")
        self.in_flight.append((stream, stream.clock[stream], source, source.tobytes()))
        self.launch(source)
        self.staged.append((source.dtype, source.nbytes))

    def require_idle(self):
        if self.in_flight:
            raise RaceError("pinned buffers were let go while copies were in flight")


now = Machine()
"""The machine of the running test."""


def _advance(clock, other):
    for stream, tick in other.items():
        clock[stream] = max(clock.get(stream, 0), tick)


def current_card():
    return now.thread.cards[-1]


def device_count():
    if not now.has_driver:
        raise CUDARuntimeError("cudaErrorInsufficientDriver")
    return len(now.cards)


class Device:
    # The library of a device object is read from its module.
    __module__ = "cupy.cuda.device"

    def __init__(self, device=None):
        self.id = current_card() if device is None else getattr(device, "id", device)

    def __enter__(self):
        if not 0 <= self.id < device_count():
            raise CUDARuntimeError("cudaErrorInvalidDevice")
        now.thread.cards.append(self.id)
        return self

    def __exit__(self, *_):
        now.thread.cards.pop()

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __hash__(self):
        return self.id

    def __reduce__(self):
        raise TypeError("a pickle of a CuPy object would need CuPy to load")

    @property
    def attributes(self):
        return {"SingleToDoublePrecisionPerfRatio": now.cards[self.id].float64_ratio}

    @property
    def compute_capability(self):
        return now.cards[self.id].compute_capability

    @property
    def mem_info(self):
        card = now.cards[self.id]
        return card.size - card.used, card.size


class Stream:
    """No stream follows another unless it waits for an event, the default one included."""

    def __init__(self, non_blocking=False):
        self.device_id, self.clock = current_card(), {self: 0}

    def __enter__(self):
        self._outer = get_current_stream()
        now.thread.streams[self.device_id] = self
        return self

    def __exit__(self, *_):
        now.thread.streams[self.device_id] = self._outer

    def wait_event(self, event):
        _advance(self.clock, event._clock)

    def synchronize(self):
        now.wait_for(self.clock)

    def _queue(self):
        if self.device_id != current_card():
            raise CUDARuntimeError("cudaErrorInvalidResourceHandle")
        _advance(self.clock, now.finished)
        self.clock[self] += 1
        now.cards[self.device_id].operations += 1
        return self


def get_current_stream():
    card = current_card()
    if card not in now.default_streams:
        now.default_streams[card] = Stream()
    return now.thread.streams.get(card, now.default_streams[card])


class Event:
    def __init__(self, disable_timing=False):
        self._card, self._clock = current_card(), {}

    def record(self, stream=None):
        stream = stream or get_current_stream()
        if stream.device_id != self._card:
            raise CUDARuntimeError("cudaErrorInvalidResourceHandle")
        self._clock = dict(stream.clock)

    def synchronize(self):
        now.wait_for(self._clock)


class MemoryPool:
    def free_all_blocks(self):
        pass

    def free_bytes(self):
        return 0

    def used_bytes(self):
        return now.cards[current_card()].used

    def get_limit(self):
        return now.cards[current_card()].pool_limit


class Allocation:
    """Memory on the current card, and the latest access of each stream to each part of it."""

    size = 0

    def __init__(self, size):
        self.index, self.card, self._accesses = current_card(), now.cards[current_card()], {}
        if self.card.used + size > (self.card.pool_limit or self.card.size):
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        self.size = size
        self.card.used += size
        self.card.peak = max(self.card.peak, self.card.used)

    def __del__(self):
        self.card.used -= self.size

    def access(self, view, stream, *, writes):
        if self.index != current_card():
            raise ValueError(f"an array on card {self.index} was used on card {current_card()}")
        low, high = byte_bounds(view)
        for (other, start, stop, wrote), tick in self._accesses.items():
            unordered = tick > stream.clock.get(other, 0)
            if unordered and (writes or wrote) and start < high and low < stop:
                raise RaceError("two streams use the same memory with no event between them")
        self._accesses[stream, low, high, writes] = stream.clock[stream]
