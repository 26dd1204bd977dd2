"""An overwrite. The old run waits in a hidden folder until the new one has finished."""

import contextlib
import itertools
import logging
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from vibe_rl.checkpoint import layout
from vibe_rl.files import exclusive, writing
from vibe_rl.run_dir.directory import RunDir, own_files

log = logging.getLogger("vibe_rl")

_ASIDE = ".replaced-"


class Place(NamedTuple):
    """Where a run writes. `more` names the files that its owner keeps in its directory."""

    run: RunDir | None
    checkpoints: Path | None
    more: tuple[str, ...] = ()

    def contents(self) -> dict[Path, list[Path]]:
        """What the library wrote, under the folder that it can be set aside in."""
        run, found = self.run, {}
        if run is not None:
            policy, *files = own_files(run)
            # With a policy but no checkpoint, a run could neither resume nor start again.
            files += [run / name for name in self.more]
            found[run.root] = [policy] * _is_file(policy) + layout.own_entries(run.checkpoints)
            found[run.root] += filter(_is_file, files)
        if self.checkpoints and not (run and _same(run.checkpoints, self.checkpoints)):
            found[self.checkpoints] = layout.own_entries(self.checkpoints)
        return {folder: paths for folder, paths in found.items() if paths}

    def has_trained(self) -> bool:
        if self.checkpoints is not None:
            return any(layout.list_steps(self.checkpoints))
        return self.run is not None and self.run.best_policy_path.exists()

    def replaced(self) -> list[Path]:
        folders = [Path(folder) for folder in (self.run, self.checkpoints) if folder is not None]
        return [path for folder in folders for path in folder.glob(f"{_ASIDE}[0-9]*")]

    def discard_replaced(self) -> None:
        for path in self.replaced():
            layout.erase(path)


class Replacement:
    """If the new runs fail before any has a checkpoint, leaving puts the old ones back.

    Creating one refuses what is not the library's to replace, and changes nothing.
    """

    def __init__(self, places: Sequence[Place]) -> None:
        self._places = places
        self.pending = any([place.contents() for place in places])  # noqa: C419 - Check them all.
        self._moved: list[tuple[Path, Path]] = []
        self._folders: list[Path] = []
        self._complete = False  # Whether all that is in the places now is the new runs'.

    def begin(self) -> None:
        """Set the old runs aside. Each of their folders has the layout of the one that it is in."""
        self.pending = False
        for folder, paths in (item for place in self._places for item in place.contents().items()):
            names = (folder / f"{_ASIDE}{number}" for number in itertools.count(1))
            self._folders.append(aside := next(name for name in names if not name.exists()))
            for path in paths:
                _move(path, aside / path.relative_to(folder))
                self._moved.append((path, aside / path.relative_to(folder)))
        self._complete = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None and self._folders:
            if not (self._complete and any(place.has_trained() for place in self._places)):
                self._restore()
            else:
                kept = f"{self._folders[0]}{' and the like' * (len(self._folders) > 1)}"
                log.warning("The old run is kept in %s, until the new one finishes.", kept)
        if error is not None and self.pending:
            log.warning("Nothing was replaced: the old run is as it was.")

    def _restore(self) -> None:
        with contextlib.suppress(OSError):  # Then the old run is still in its hidden folder.
            for place in self._places if self._complete else ():
                for path in itertools.chain(*place.contents().values()):
                    layout.erase(path)
            for path, aside in reversed(self._moved):
                _move(aside, path)
            for folder in self._folders:
                layout.erase(folder)
            self.pending = True


@contextlib.contextmanager
def replacing(runs: Sequence[Place], parent: Place | None = None) -> Iterator[None]:
    """Set several runs aside together, or a later resume would take the old ones for its own.

    The caller holds the lock of `parent`, and discards it once every new run has finished.
    """
    for run in (place.run for place in runs if place.run and place.run.root.is_dir()):
        with exclusive(run):  # Refuses one that is still training.
            pass
    with Replacement([parent, *runs] if parent else runs) as replacement:
        replacement.begin()
        yield


def _is_file(path: Path) -> bool:
    return path.is_file() or path.is_symlink()


def _same(one: Path, other: Path) -> bool:
    return one.resolve() == other.resolve()


def _move(path: Path, target: Path) -> None:
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
