"""A rank's link carries the messages of its GPUs too, and still stays within the tags that MPI guarantees."""

import numpy as np
from gpu_ranks import ranks_with
from stand_in import StandIn
from threaded import StrictTransport

import distexec
from distexec.lower import blueprint


def test_tags_stay_within_the_bound_and_messages_apart(monkeypatch):
    def exchange(x):
        total = x
        for n in range(40):
            with distexec.on(1):
                y = total * 0.5 + n
            with distexec.on(device="gpu") if n % 2 else distexec.on(0):
                total = y[::-1] - x
        return total

    tags, send = [], StrictTransport.send
    monkeypatch.setattr(StrictTransport, "send", lambda *given: tags.append(given[-1]) or send(*given))
    monkeypatch.setattr(blueprint, "TAGS", 18)
    x = np.arange(12.0)
    with ranks_with(StandIn(), StandIn(), cpus=2):
        np.testing.assert_array_equal(distexec.jit(exchange, spread=True)(x), exchange(x))
    assert len(tags) > 4 * blueprint.TAGS and max(tags) <= blueprint.TAGS
