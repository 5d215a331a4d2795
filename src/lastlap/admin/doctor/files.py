"""Checks what is on this host's disk: configuration, keys, state and bundles."""

import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import get_args

import zmq

from lastlap.core.checks import Check
from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.core.keys import ROLES, authorized, load_holders, read_key
from lastlap.core.wire.hook import Payer

_LEAST_FREE_BYTES = 256 << 20
_NETWORK_FILESYSTEMS = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "cifs", "ceph")


def parts_here(folder: Path, parts: Iterable[str]) -> list[str]:
    return [part for part in parts if os.access(folder / f"{part}.secret", os.R_OK)]


def configuration(config: Config, path: Path, parts: Collection[str]) -> Iterator[Check]:
    modes = ", ".join(f"{feature} {mode}" for feature, mode in config.modes.items())
    if path.stat().st_mode & stat.S_IWOTH:
        yield Check("configuration", "fail", f"anyone may write {path}", f"chmod o-w {path}")
    else:
        yield Check("configuration", "ok", f"{path}: {modes}")
    if config.hook.stale < config.node.cruise:
        says = "hook.stale is below node.cruise, so most forecasts will count as stale"
        yield Check("configuration", "warn", says, "raise hook.stale, or lower node.cruise")
    if unused := _could_turn_on(config):
        yield Check("configuration", "ok", f"to save more jobs, you could set {'; '.join(unused)}")
    command = config.controller.on_decision
    if command and "controller" in parts and not shutil.which(command[0]):
        says = f"controller.on_decision: {command[0]} cannot be run here"
        yield Check("configuration", "warn", says, "give its full path on the controller's host")


def _could_turn_on(config: Config) -> list[str]:
    """What `init` writes, and a file from an earlier release lacks."""
    lacks = {
        "extend.early = true": not config.extend.early,
        "extend.checkpoints = true": not config.extend.checkpoints,
        'budgets as shares of use, such as user = "15%"': not any(
            map(config.has_share, get_args(Payer))
        ),
        "budgets.billing = true": config.scheduler == "slurm" and not config.budgets.billing,
        "gpus.counted = true": config.scheduler != "local" and not config.gpus.counted,
        "notices.comment = true": config.scheduler != "local" and not config.notices.comment,
    }
    return [setting for setting, lacking in lacks.items() if lacking]


def keys(config: Config, parts: Collection[str]) -> Iterator[Check]:
    problems = list(_key_problems(config.keys, parts))
    yield from (Check("keys", "fail", says, fix) for says, fix in problems)
    if not problems:
        yield Check("keys", "ok", f"valid and private: {', '.join(parts)}")


def _key_problems(folder: Path, parts: Collection[str]) -> Iterator[tuple[str, str]]:
    copy = "copy the key from where `lastlap init` was run, and let this account read it"
    if not parts:
        yield f"this account can read no secret key in {folder}", "run this with sudo, or " + copy
    found = {}
    for name in ("controller.public", *(f"{part}.secret" for part in parts)):
        try:
            found[name] = read_key(folder / name)
        except LastlapError as error:
            yield str(error), copy
    for path in folder.glob("*.secret"):
        if path.exists() and path.stat().st_mode & stat.S_IRWXO:
            fix = f"chmod o= {path}; if others may have read it, `lastlap keys rotate {path.stem}`"
            yield f"anyone may read or write {path}", fix
    accepted = [path for _, path in authorized(folder)]
    for path in (folder, folder / "controller.public", *folder.glob("authorized/**"), *accepted):
        if path.exists() and path.stat().st_mode & stat.S_IWOTH:
            yield f"anyone may write {path}", f"chmod o-w {path}"
    if "controller.secret" not in found:
        return
    if found.get("controller.public") != zmq.curve_public(found["controller.secret"]):
        yield "controller.public does not match its secret", "lastlap keys rotate controller"
    for path in accepted:
        try:
            read_key(path)
        except LastlapError as error:
            yield str(error), "revoke that key, and add it again"
    roles = {holder.role for holder in load_holders(folder).values()}
    for role in ROLES:
        # A site need not serve owners.
        if role not in roles and role != "login":
            yield f"no {role} key is accepted", f"lastlap keys add {role} NAME -o DIR"


def state(config: Config) -> Iterator[Check]:
    folder = next(path for path in (config.state, *config.state.parents) if path.exists())
    free_bytes = shutil.disk_usage(folder).free
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        says = f"this account cannot write in {folder}"
        yield Check("state", "fail", says, f"give {config.state} to the controller's account")
    elif free_bytes < _LEAST_FREE_BYTES:
        says = f"{folder} has only {free_bytes >> 20} MiB free"
        yield Check("state", "warn", says, "make room, or shorten controller.retention")
    elif (kind := _filesystem(folder)) in _NETWORK_FILESYSTEMS:
        says = f"{folder} is on {kind}, where SQLite's locks are not safe"
        yield Check("state", "warn", says, "set `state` to a folder on a local disk")
    else:
        yield Check("state", "ok", f"{config.state}, with {free_bytes / 2**30:.1f} GiB free")


def bundles(config: Config) -> Iterator[Check]:
    # Imported late, since the node's package has no models.
    from lastlap.forecast.bundle import load_bundle, shipped_bundle_path

    for path in config.controller.bundles or [shipped_bundle_path()]:
        try:
            bundle = load_bundle(path)
        except LastlapError as error:
            fix = "copy or train it again, or take it out of controller.bundles"
            yield Check("bundle", "fail", str(error), fix)
        else:
            parts = ", ".join(bundle.manifest.parts) or "no trained part"
            yield Check("bundle", "ok", f"version {bundle.version} is intact: {parts}")


def _filesystem(folder: Path) -> str:
    lines = os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines()
    kinds = {Path(fields[1]): fields[2] for fields in map(str.split, lines)}
    real = folder.resolve()
    return next((kinds[path] for path in (real, *real.parents) if path in kinds), "")
