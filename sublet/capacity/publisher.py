"""The leader's writing of figures to Nodes."""

from collections.abc import Awaitable, Callable, Mapping

import numpy as np
import structlog
from prometheus_client import Counter

from sublet.capacity.book import Book, gather
from sublet.capacity.damping import next_figures
from sublet.capacity.standing import FIRST_CLOSED, STANDINGS, Standing
from sublet.capacity.survey import FIGURES, published_and_bound
from sublet.cluster.errors import ApiError, Unavailable
from sublet.cluster.events import Events, Subject
from sublet.cluster.pacing import Pacer
from sublet.model.arrays import Floats, Rows
from sublet.model.names import PUBLISHED_ANNOTATION
from sublet.model.quantity import approximate_bytes, format_cpu

Write = Callable[[str, Mapping[str, int | None]], Awaitable[None]]

log = structlog.get_logger()
WRITES = Counter("sublet_capacity_writes_total", "Writes by the capacity loop, by kind of object", ["kind"])

_WRITES_PER_PASS = 50
_ROWS_PER_SLICE = 1024
_ECHO_SECONDS = 10  # how long to wait for the watch to show a write, or to leave a node that refuses it


class Publisher:
    """Its timers start afresh with each leader, which only makes a drop wait one settling time more."""

    def __init__(self, book: Book, write: Write, events: Events) -> None:
        self._book, self._write, self._events = book, write, events
        self._quiet_since: Floats = np.zeros((0, len(FIGURES)))  # falling, and nothing bound or written
        self._written_at: Floats = np.zeros((0, len(FIGURES)))
        self._bound: Floats = np.zeros((0, len(FIGURES)))
        self._unechoed: dict[str, tuple[float, object]] = {}
        columns = book.columns
        announced = (columns.standing >= FIRST_CLOSED) & ~columns.changing  # by the last leader
        self._closed = {book.names[row] for row in np.flatnonzero(announced).tolist()}

    def restart_timers(self) -> None:
        """After a time in which binds may have gone unseen."""
        self._quiet_since[:] = np.inf

    async def publish(self, now: float) -> None:
        """Write what is due, drops first."""
        pacer, state = Pacer(), self._book.inputs.state
        self._unechoed = {
            name: (at, node)
            for name, (at, node) in self._unechoed.items()
            if now - at < _ECHO_SECONDS and state.nodes.get(name) is node
        }
        drops, rises = [], []
        self._keep_time(now)
        changing = np.flatnonzero(self._book.columns.changing)
        for start in range(0, len(changing), _ROWS_PER_SLICE):
            await pacer.rest()
            rows = changing[start : start + _ROWS_PER_SLICE]
            published, figures = self._figures(rows, now)
            drops += rows[np.flatnonzero((figures < published).any(axis=1))].tolist()
            rises += rows[np.flatnonzero((figures > published).any(axis=1))].tolist()
        due = [row for row in dict.fromkeys(drops + rises) if self._book.names.get(row) not in self._unechoed]
        for row in due[:_WRITES_PER_PASS]:
            await self._publish_row(row, now)
        await self._withdraw(now)

    def _keep_time(self, now: float) -> None:
        """A drop has settled once `/filter` has refused, and nothing was bound, for the settling time."""
        state = self._book.inputs.state
        bound = published_and_bound(state, np.arange(state.row_count))[1]
        since = np.minimum(state.sized(self._quiet_since, np.inf), now)
        since[bound > state.sized(self._bound)] = now
        self._quiet_since = np.maximum(since, state.sized(self._book.columns.falling_since, np.inf))
        self._written_at, self._bound = state.sized(self._written_at, -np.inf), bound

    def _figures(self, rows: Rows, now: float) -> tuple[Floats, Floats]:
        columns = self._book.columns
        published, bound = published_and_bound(self._book.inputs.state, rows)
        threshold, settling, resting = gather(columns.pace, rows).T[:, :, None]
        # A node may have been surveyed again, or a pod bound, since this pass began.
        quiet_since = np.maximum(self._quiet_since[rows], gather(columns.falling_since, rows))
        undisturbed = bound <= gather(self._bound, rows)
        figures = next_figures(
            published,
            gather(columns.offer, rows),
            bound,
            (columns.standing[rows] >= FIRST_CLOSED)[:, None],
            np.tile(gather(columns.capacity, rows), 2),
            threshold,
            settled=undisturbed & (now - quiet_since >= settling),
            rested=now - self._written_at[rows] >= resting,
        )
        return published, np.where(columns.changing[rows, None], figures, published)

    async def _publish_row(self, row: int, now: float) -> None:
        # Worked out again, since pods may have been bound while other nodes were written.
        (published,), (figures,) = self._figures(np.array([row]), now)
        if (figures != published).any():
            name = self._book.names[row]
            self._written_at[row, figures != published] = now
            self._quiet_since[row, figures != published] = np.inf
            self._announce(name, row)
            # The rest are left out: our copy of them may be older than our own last write.
            known = self._book.inputs.state.nodes[name].allocatable
            wanted = zip(FIGURES, map(int, figures), strict=True)
            await self._send(name, {key: figure for key, figure in wanted if figure != known.get(key)}, now)

    async def _withdraw(self, now: float) -> None:
        """Where co-location is off and the last tier pod has left, take our figures away."""
        state, book = self._book.inputs.state, self._book
        off = np.flatnonzero(book.columns.standing == STANDINGS.index(Standing.OFF))
        empty = off[~np.hstack(published_and_bound(state, off)).any(axis=1)]
        nodes = (state.nodes[book.names[row]] for row in empty.tolist())
        marked = [
            n.name for n in nodes if PUBLISHED_ANNOTATION in n.annotations and n.name not in self._unechoed
        ]
        for name in marked[:_WRITES_PER_PASS]:
            await self._send(name, dict.fromkeys(FIGURES), now)

    async def _send(self, name: str, figures: Mapping[str, int | None], now: float) -> None:
        self._unechoed[name] = now, self._book.inputs.state.nodes.get(name)
        try:
            await self._write(name, figures)
        except Unavailable:
            raise
        except ApiError as error:  # this node's alone, so the others must not wait for it
            log.warning("figures not published", node=name, cause=str(error))
        else:
            WRITES.labels("Node").inc()

    def _announce(self, name: str, row: int) -> None:
        """Closing and reopening are events; an offer's ups and downs would only be noise."""
        columns = self._book.columns
        closed = bool(columns.standing[row] >= FIRST_CLOSED)
        if closed == (name in self._closed):
            return
        self._closed = (self._closed ^ {name}) & self._book.inputs.state.nodes.keys()
        load = f"its load was {_spelt(columns.measured[row])} of at most {_spelt(columns.ceiling[row])}"
        message = f"{'Closed' if closed else 'Open again'} to new tier pods; when last reported, {load}"
        self._events.record(Subject.node(name), STANDINGS[columns.standing[row]], message, warning=closed)


def _spelt(amounts: Floats) -> str:
    return f"{format_cpu(int(amounts[0]))} CPU and {approximate_bytes(amounts[1])}"
