"""Making the tracer cut a model into the same segments in every run, on any ranks."""

import dataclasses
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from distexec.checkpoints import slabs
from distexec.engine.session import Session
from distexec.graph import Array, Op
from distexec.trace.frames import Site
from distexec.trace.segment import Segment
from distexec.trace.values import Value


class Withholder:
    """Runs segments, and shows the tracer only the values that it asked for.

    Any other may happen to lie on rank 0. If the tracer saw that, Python could read it without ending a segment: the
    log would lack it, and the cuts would depend on the ranks.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self.withheld: WeakKeyDictionary[Value, Array] = WeakKeyDictionary()
        self.readers: WeakKeyDictionary[Value, Op] = WeakKeyDictionary()
        """Of results that lie in a checkpoint. The tracer would treat them as loaded files."""

    def run(self, segment: Segment, inputs: list[Value]) -> None:
        unseen = [value for value in inputs + segment.outputs if value.host is None]
        self._show(unseen)
        # Nor may a result be computed in the user's memory, where Python would see it.
        homes = {value for value in inputs if value.owner is not None and value.owner() is not None}
        here = {value for value in segment.gathered if value.host is not None}
        outputs = [value for value in segment.outputs if value not in here]
        kept = segment.needed_later | homes | here
        try:
            if segment.steps or outputs:
                gathered = segment.gathered - here
                self._session.runner.run(
                    dataclasses.replace(segment, outputs=outputs, gathered=gathered, needed_later=kept)
                )
            unseen = [value for value in unseen if value not in segment.gathered]
        finally:
            for value in unseen:
                if value.host is not None:
                    self.withheld[value], value.host = value.host, None
            for value in filter(self.readers.__contains__, inputs):
                value.reader = None

    def has(self, value: Value) -> bool:
        """Not if its segment was skipped."""
        return value.host is not None or value in self.withheld or bool(value.remote or self._reader(value))

    def slabs_of(self, value: Value, site: Site) -> Iterable[Array]:
        """Of a value that the tracer does not see."""
        if (array := self.withheld.get(value)) is not None:
            return [array]
        return slabs.fetch(self._session.runner, value, self._reader(value), site)

    def _reader(self, value: Value) -> Op | None:
        return self.readers.get(value, value.reader)

    def show_all(self) -> None:
        self._show([*self.withheld, *self.readers])

    def _show(self, values: list[Value]) -> None:
        for value in values:
            value.host, value.reader = self.withheld.pop(value, value.host), self._reader(value)
