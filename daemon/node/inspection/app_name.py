"""Names the program that does a job's work."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from lastlap.core.workflow_steps import SUBMITIT

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ksh93", "csh", "tcsh", "fish"})
PROFILERS = frozenset(
    {"perf", "likwid-perfctr", "likwid-mpirun", "vtune", "amplxe-cl", "AMDuProfCLI", "hpcrun"}
)
_LAUNCHERS = PROFILERS | {
    *("srun", "slurmstepd", "pbsdsh", "pbs_tmrsh", "pbs_attach", "pbs_demux", "aprun", "jsrun"),
    *("mpirun", "mpiexec", "orterun", "orted", "prterun", "prte", "prted", "palsd"),
    *("mpiexec.hydra", "hydra_pmi_proxy", "hydra_bstrap_proxy", "torchrun", "ssh"),
    *("singularity", "apptainer", "starter", "starter-suid", "squashfuse", "squashfuse_ll"),
    *("fuse-overlayfs", "docker", "podman", "conmon", "crun", "runc", "enroot", "ch-run"),
    *("shifter", "bwrap", "env", "time", "timeout", "nice", "nohup", "numactl", "taskset"),
    *("stdbuf", "setsid", "xargs", "parallel", "flock", "tee", "sleep", "conda", "uv"),
}
#: For each interpreter, the options that take a value and those that introduce inline code.
_INTERPRETERS = {
    "python": (("-W", "-X", "--check-hash-based-pycs"), ("-c",)),
    "pypy": (("-W", "-X"), ("-c",)),
    "perl": (("-I",), ("-e", "-E", "-ne", "-pe")),
    "ruby": (("-I", "-r"), ("-e",)),
    "node": (("-r", "--require"), ("-e", "-p", "--eval")),
    "julia": (("-t", "-p", "-J", "-C", "-L", "--threads", "--procs"), ("-e", "-E")),
    "java": (("-cp", "-classpath", "--class-path", "-p", "--module-path", "--add-opens"), ()),
    "R": (("-d",), ("-e", "--args")),
    "Rscript": ((), ("-e",)),
    "lua": (("-l",), ("-e",)),
    "php": (("-d",), ("-r",)),
    "octave-cli": (("-p", "--path"), ("--eval",)),
    "tclsh": ((), ()),
    "sh": (("-o", "-O", "--rcfile"), ("-c", "-s")),
}
_VERSIONED = re.compile(r"(?:platform-)?(.*?)(?:[0-9][0-9.]*[a-z]?)?")
#: Snakemake runs a rule's script from a copy with a random prefix.
_SNAKEMAKE_COPY = re.compile(r"(?<=\.snakemake/scripts/)tmp[a-z0-9_]{8}\.")
_MODULE_NAMES = {"submitit.core._submit": SUBMITIT}
_MAX_NAME = 100


class AppName(NamedTuple):
    """A name for what a process runs."""

    name: str = ""
    #: It is a script's name, which different users give to different programs.
    scripted: bool = False
    #: A shell script, or a wrapper like one, counts only while the job has run nothing else.
    shell: bool = False


def app_name_of(program: str, arguments: Sequence[str]) -> AppName | None:
    """None for a launcher, and for a shell that runs no script of its own name."""
    if program.startswith("ld-") and ".so" in program and len(arguments) > 1:
        return app_name_of(os.path.basename(arguments[1]), arguments[1:])
    if not program or program in _LAUNCHERS:
        return None
    shell = program in SHELLS
    versioned = _VERSIONED.fullmatch(program)
    family = "sh" if shell else versioned[1] if versioned else program
    if family not in _INTERPRETERS:
        return AppName(_clean(program))
    script = os.path.basename(_SNAKEMAKE_COPY.sub("", _script(family, arguments[1:])).rstrip("/"))
    if script in _LAUNCHERS or (shell and (script in ("", "slurm_script") or script[-3:] == ".SC")):
        return None
    # Snakemake starts each task through two copies of itself, which take seconds of CPU time.
    wraps = shell or (script == "snakemake" and "--target-jobs" in arguments)
    return AppName(_clean(_MODULE_NAMES.get(script, script) or family), scripted=True, shell=wraps)


def _script(family: str, arguments: Sequence[str]) -> str:
    with_value, inline = _INTERPRETERS[family]
    words = iter(arguments)
    for word in words:
        # Short options may be run together, as in `bash -lc` or `perl -lane`.
        bundled = family != "java" and re.fullmatch(r"-[A-Za-z]{2,5}", word)
        if word == "-" or word in inline or (bundled and f"-{word[-1]}" in inline):
            break
        if family in ("python", "pypy") and word[:2] in ("-c", "-m") and len(word) > 2:
            return word[2:] if word[1] == "m" else ""
        if word in with_value or (bundled and family == "sh" and word[-1] == "o"):
            next(words, None)
        elif word.startswith("--file="):
            return word.partition("=")[2]
        elif not word.startswith(("-", "+", "@")):
            # Anything with a space in it is more likely code or a title than a file's name.
            return "" if re.search(r"[\s;()]", os.path.basename(word)) else word
    return ""


def _clean(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")[:_MAX_NAME]
