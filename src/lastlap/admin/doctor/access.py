"""Checks that the units can use their files. That root can says nothing about that."""

import os
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from lastlap.admin.doctor.units import installed, uid_of
from lastlap.core.checks import Check
from lastlap.core.config import Config
from lastlap.core.keys import ROLES, authorized
from lastlap.core.users import groups_of, user_name

_FIRST_CLOSED = """
while IFS= read -r need; do
    test "-${need%% *}" "${need#* }" || { printf %s "${need#* }"; exit; }
done
"""


def checks(config: Config, path: Path, parts: Collection[str]) -> Iterator[Check]:
    for part, unit in installed(config, parts).items():
        if part == "controller":
            yield from state(config.state, unit)
        # The node daemon's capabilities let it read anything.
        if part != "node" and os.geteuid() == 0 and (uid := uid_of(unit)):
            closed = first_closed(_needed(config, path.absolute(), part), uid, unit["Group"])
            if closed:
                says = f"lastlap-{part} runs as {user_name(uid)}, who cannot read {closed}"
                fix = "`systemd-tmpfiles --create lastlap.conf` restores the owners and modes"
                yield Check("access", "fail", says, fix)


def state(folder: Path, unit: Mapping[str, str]) -> Iterator[Check]:
    writable = [Path("/var/lib", name) for name in unit.get("StateDirectory", "").split()]
    writable += [Path(name.lstrip("-+")) for name in unit.get("ReadWritePaths", "").split()]
    inside = any(folder.resolve().is_relative_to(each.resolve()) for each in writable)
    if unit.get("ProtectSystem") == "strict" and not inside:
        says = f"lastlap-controller sees {folder} read-only"
        fix = 'set state = "/var/lib/lastlap", or add ReadWritePaths with `systemctl edit`'
        yield Check("access", "fail", says, fix)


def first_closed(needs: Sequence[tuple[str, Path]], uid: int, group: str) -> str:
    """Tries as that account, so that access control lists count too."""
    own_gid, gids = groups_of(uid)
    tried = subprocess.run(
        ["/bin/sh", "-c", _FIRST_CLOSED],
        input=os.fsencode("".join(f"{right} {path}\n" for right, path in needs)),
        stdout=subprocess.PIPE,
        user=uid,
        group=group or own_gid,
        extra_groups=gids,
        cwd="/",
        env={},
    )
    return os.fsdecode(tried.stdout)


def _needed(config: Config, path: Path, part: str) -> list[tuple[str, Path]]:
    """The right to read (r) each file, after that to enter (x) the folders that lead to it."""
    files = [path, config.keys / f"{part}.secret", config.keys / "controller.public"]
    if part == "controller":
        # It finds the keys by listing their folders.
        files += [config.keys / "authorized" / role for role in ROLES]
        files += [key for _, key in authorized(config.keys)]
    needs = []
    for file in filter(Path.exists, files):
        needs += [*(("x", folder) for folder in reversed(file.parents)), ("r", file)]
    return list(dict.fromkeys(needs))
