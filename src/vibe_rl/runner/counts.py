"""How many devices and environments a run has."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax

from vibe_rl.algorithms.base import Agent, AlgorithmConfig
from vibe_rl.algorithms.replay.base import Replay
from vibe_rl.checkpoint import DamagedCheckpointError, layout, manifest
from vibe_rl.errors import UsageError
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.runner.distributed.placement import Placement
from vibe_rl.runner.distributed.process_group import ProcessGroup
from vibe_rl.sharding import (
    check_fsdp,
    checked_devices,
    divisors,
    make_mesh,
    nearest_multiples,
    one_of,
)

log = logging.getLogger("vibe_rl")


def placement_for(runner: RunnerConfig, group: ProcessGroup) -> Placement:
    """Unless it is set, the count is all devices where several are called for, and otherwise 1."""
    several = group.size > 1 or runner.fsdp_devices > 1 or runner.coordinator is not None
    if runner.num_devices is None and not several:
        return Placement()
    count = checked_devices(runner.num_devices, "runner.num_devices")
    if group.size > 1:
        if len(set(each := group.all_gather(jax.local_device_count()))) > 1:
            raise UsageError(f"The processes have {each} devices. Give each the same number.")
        if count != sum(each):
            raise UsageError(
                f"runner.num_devices is {count}, but a run across processes takes all their "
                f"devices. Use {sum(each)}."
            )
    check_fsdp(runner.fsdp_devices, count, "runner.fsdp_devices")
    mesh = make_mesh(runner.fsdp_devices, num_devices=count) if count > 1 else None
    return Placement(mesh, group)


def resolved(
    runner: RunnerConfig, algo: AlgorithmConfig, placement: Placement, checkpoints: Path | None
) -> RunnerConfig:
    """`runner` as it is recorded. Resumed on other devices, a run keeps its environments."""
    devices = placement.devices
    if devices > 1:
        runner = dataclasses.replace(runner, num_devices=devices)
    if not runner.resume or checkpoints is None:
        return runner
    saved = placement.group.on_primary(lambda: latest_metadata(checkpoints))
    before = saved.get("config", {}).get("runner", {})
    if "num_envs" not in before:  # Restoring will say what is wrong, if there is a checkpoint.
        return runner
    total = _total(algo, before["num_envs"], before.get("num_devices") or 1)
    total = saved.get("num_envs", total)
    if total % devices:
        raise UsageError(
            f"The run has {total} environment(s), which {devices} devices cannot share evenly. "
            f"Resume it with runner.num_devices {one_of(divisors(total, jax.device_count()))}."
        )
    # The call that moved the run to these devices may be repeated.
    unchanged = runner.num_envs in (before["num_envs"], saved.get("asked_num_envs"))
    moved = (before.get("num_devices") or 1) != devices
    if _total(algo, runner.num_envs, devices) == total or not (moved or unchanged):
        return runner
    if not unchanged:
        raise UsageError(
            f"The run has {total} environment(s), and runner.num_envs counts those of one device. "
            f"On {devices} it must be {total // devices}, but is {runner.num_envs}."
        )
    if not moved:
        return dataclasses.replace(runner, num_envs=before["num_envs"])
    log.info("The run keeps its %d environments: %d on each device.", total, total // devices)
    return dataclasses.replace(runner, num_envs=total // devices)


def environment_count(
    algo: AlgorithmConfig, runner: RunnerConfig, devices: int, given: int | None
) -> int:
    """The total. `given` is the number that the caller has already made, if any."""
    own, count = getattr(algo, "num_envs", 1), _total(algo, runner.num_envs, devices)
    if own not in (1, count):
        each = f" on each of {devices} devices" if devices > 1 else ""
        raise UsageError(
            f"algo.num_envs is {own} and runner.num_envs is {runner.num_envs}{each}. "
            "Give them the same total, or set one to 1."
        )
    if given is not None:
        if max(own, runner.num_envs) > 1 and count != given:
            log.info("Using the %d environment(s) given, not %d.", given, count)
        count = given
    if count % devices:
        name = "algo.num_envs" if given is None else "The number of environments given"
        raise UsageError(
            f"{name} is {count}, which {devices} devices cannot share evenly. Make it "
            f"{one_of(nearest_multiples(count, devices))}, or set runner.num_devices to "
            f"{one_of(divisors(count, jax.device_count()))}."
        )
    return count


def _total(algo: AlgorithmConfig, each: int, devices: int) -> int:
    own = getattr(algo, "num_envs", 1)
    return own if each == 1 and own > 1 else each * devices


def latest_metadata(directory: Path) -> dict[str, Any]:
    for step in reversed(layout.list_steps(directory)):
        try:
            return manifest.read(layout.step_path(directory, step))["metadata"]
        except DamagedCheckpointError:
            continue
    return {}


def explain_devices(
    agent: Agent, runner: RunnerConfig, placement: Placement, replay: Replay | None
) -> None:
    count = placement.devices
    if count == 1:
        if runner.num_devices is None and (seen := jax.local_device_count()) > 1:
            log.info("Using 1 of %d devices. For more, set runner.num_devices.", seen)
        return
    each = agent.task.num_envs // count
    log.info("Using %d devices, with %d environment(s) on each.", count, each)
    if replay is not None and replay.capacity % count:
        # Not a refusal: a run must resume on any devices that divide its environments.
        log.warning(
            "Each device holds all of replay, as %d cannot share runner.buffer_size %d evenly. "
            "They could share %s.",
            count,
            runner.buffer_size,
            one_of(nearest_multiples(runner.buffer_size, count)),
        )
