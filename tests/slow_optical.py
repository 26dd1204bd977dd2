"""An optical network written to be obviously right. It shares no code with the real one."""

import itertools
import math


class SlowNetwork:
    def __init__(self, links, *, k_paths, path_order, shared_fibre, cores, num_slots, guard_slots,
                 slots_for):  # fmt: skip
        self.km = {(a, b): km for a, b, km in links} | {(b, a): km for a, b, km in links}
        self.k, self.order, self.shared = k_paths, path_order, shared_fibre
        self.cores, self.slots, self.guard, self.slots_for = (
            cores,
            num_slots,
            guard_slots,
            slots_for,
        )
        self.now, self.connections = 0.0, []

    def paths(self, source, destination):
        def walk(path):
            if path[-1] == destination:
                yield path
                return
            for a, b in self.km:
                if a == path[-1] and b not in path:
                    yield from walk([*path, b])

        def rank(path):
            km, hops = self.length(path), len(path)
            return (km, hops, path) if self.order == "km" else (hops, km, path)

        return sorted(walk([source]), key=rank)[: self.k]

    def length(self, path):
        return sum(self.km[hop] for hop in itertools.pairwise(path))

    def busy(self):
        cells = [cell for _, cells in self.connections for cell in cells]
        assert len(cells) == len(set(cells))
        return set(cells)

    def first_fit(self, path, rate):
        """The (fibre, core, slot) cells that the request would take, or None."""
        width, busy = self.slots_for(rate, self.length(path)), self.busy()
        if width is None:
            return None
        width += self.guard
        fibres = [tuple(sorted(hop)) if self.shared else hop for hop in itertools.pairwise(path)]
        for core, start in itertools.product(range(self.cores), range(self.slots - width + 1)):
            cells = {(f, core, slot) for f in fibres for slot in range(start, start + width)}
            if not cells & busy:
                return cells
        return None

    def connect(self, cells, holding):
        self.connections.append((self.now + holding, cells))

    def wait(self, time):
        self.now += time
        self.connections = [(end, cells) for end, cells in self.connections if end > self.now]


def deeprmsa_slots(rate, km):
    bits = 4 if km <= 625 else 3 if km <= 1250 else 2 if km <= 2500 else 1
    return math.ceil(rate / (12.5 * bits))
