"""Tells from the words beside a number what it may count. Answers come from a fixed vocabulary."""

import re
from collections.abc import Sequence

from lastlap.core.run_numbers import Role

TIME = "time"
_UNITS = {
    "step": "(?:time|md|mc|train|training|global)?ste?p",
    "iteration": "iter(?:ation)?|itr?",
    "epoch": "epoch",
    "cycle": "cyc(?:le)?",
    "generation": "gen(?:eration)?",
    "round": "(?:boost|boosting)?round",
    "tree": "tree|estimator",
    **{unit: unit for unit in "sweep sample draw frame episode event trial chain fold".split()},  # noqa: SIM905
    **{unit: unit for unit in "update move increment replicate permutation day year".split()},  # noqa: SIM905
}
_UNIT = "|".join(f"(?P<{unit}>{spellings})" for unit, spellings in _UNITS.items())
_END = "max|maximum|total|tot|end|final|fin|last|stop|limit"
_POSITION = re.compile(rf"(?:i|n|current)?(?:{_UNIT})s?(?:number|no|nr)?")
_TOTAL = re.compile(
    rf"(?P<before>(?:{_END}|n|num|nb|number|no|of|run|sim|simulation|prod|production|train)*)"
    rf"(?:{_UNIT})(?P<after>s?(?:{_END}|count)?)"
)
_TIME = re.compile("t|time|simtime|(?:sim|simulated|simulation|model|physical|current)time")
_END_TIME = re.compile(
    rf"(?:t|time)(?:{_END}|lim|f)|(?:{_END}|sim|simulation)(?:t|time)|end|until|duration"
)
_DT = re.compile("dt|deltat|timestep|tstep|stepsize|timestepsize")
_INTERVAL = re.compile(
    "every|freq|interval|^per$|print|save|output|^log|checkpoint|ckpt|dump|write|report|stride"
    "|^thermo$|snapshot|plot"
)
_PATIENCE = re.compile("patience$|early stop|no change$")
#: These qualify a number as belonging to some lesser loop, or to the wall clock.
_LESSER = re.compile(
    r"warm|burn|equil|^eval|^val|^test|inner|^scf|^sub$|accum|decay|patience|^start|^init|^first"
    r"|^min$|solver|linear|newton|wall|^cpu|elapsed|clock|execution|remaining|^eta$|^best"
)
_FILLERS = ("to", "is", "are", "was", "be", "will", "set", "the", "value", "for")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def _pieces(words: Sequence[str]) -> list[str]:
    pieces = [piece.lower() for word in words for piece in _PIECE.findall(word)]
    return [piece for piece in pieces if piece not in _FILLERS][-6:]


def _endings(pieces: list[str]) -> list[str]:
    """`number of steps` gives numberofsteps, ofsteps and steps."""
    return ["".join(pieces[start:]) for start in range(len(pieces))]


def _unit(match: re.Match[str]) -> str:
    return next(unit for unit in _UNITS if match[unit])


def counted(words: Sequence[str]) -> str:
    """The unit of a rising number that follows these words, or nothing."""
    pieces = _pieces(words)
    # A capital T is a temperature.
    if not any(map(_LESSER.search, pieces)) and list(words[-1:]) != ["T"]:
        for ending in _endings(pieces):
            if match := _POSITION.fullmatch(ending):
                return _unit(match)
            if _TIME.fullmatch(ending):
                return TIME
    return ""


def stated(words: Sequence[str]) -> tuple[Role, str]:
    """The role and the unit of a fixed number with this name."""
    pieces = _pieces(words)
    if _PATIENCE.search(" ".join(pieces)):
        return "patience", ""
    if any(map(_INTERVAL.search, pieces)):
        return "interval", ""
    if any(map(_LESSER.search, pieces)):
        return "", ""
    if pieces in (["run"], ["nt"]) or pieces[-2:] == ["chain", "length"]:
        return "total", "step"
    for ending in _endings(pieces):
        if _DT.fullmatch(ending):
            return "dt", TIME
        # A bare `end` must be the whole name, or the end of any sentence would do.
        if _END_TIME.fullmatch(ending) and (ending != "end" or len(pieces) == 1):
            return "total", TIME
        if (match := _TOTAL.fullmatch(ending)) and (match["before"] or match["after"]):
            seldom_reached = "max" in ending and _unit(match) in ("iteration", "cycle")
            return "limit" if seldom_reached else "total", _unit(match)
    return "", ""


def given(words: Sequence[str]) -> tuple[Role, str]:
    """As `stated`, but in a job's input a counter's own name, as in `time = 5`, is its end."""
    role, unit = stated(words)
    if not role and len(pieces := _pieces(words)) == 1 and len(pieces[0]) > 2:
        unit = counted(words)
        return "total" if unit else "", unit
    return role, unit
