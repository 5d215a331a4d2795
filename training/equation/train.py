"""Makes the equations part of a bundle, with its section of the model card."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lastlap.core.errors import LastlapError
from lastlap.core.mica import METRICS
from lastlap.core.profile_files import read_profiles
from lastlap.core.profiles import Profile
from lastlap.forecast.sources.equation.model import PART, TREE_FILE, EquationsPart
from lastlap.training import corpus
from lastlap.training.bundle import Part, card_table, machines_of
from lastlap.training.equation.fitting import FEWEST_INPUTS, FEWEST_RUNS, fit_equations
from lastlap.training.equation.selection import DEFAULTS, SearchSettings
from lastlap.training.equation.tree_onnx import export

DWARF_PROFILES = Path(corpus.__file__).with_name("dwarfs")
_COLUMNS = ("for", "machine", "size", "runs", "spread", "skill", "equation")


def train_equations(
    profiles: Sequence[Profile],
    *,
    seed: int = 0,
    report: Callable[[str], None] = lambda _: None,
    settings: SearchSettings = DEFAULTS,
) -> Part:
    """Profiles with MICA metrics but too few dwarf tags are joined by the shipped dwarf corpus."""
    sampled = [profile for profile in profiles if profile.mica]
    examples: Sequence[Profile] = ()
    if sampled and len({p.tags["dwarf"] for p in sampled if "dwarf" in p.tags}) < 2:
        report("fewer than two dwarfs are tagged, so the shipped dwarf corpus is added")
        examples = read_profiles(DWARF_PROFILES)
    fitted = fit_equations(profiles, seed, settings, examples)
    model = fitted.model
    if not model.equations:
        raise LastlapError(
            f"an equation needs {FEWEST_RUNS} completed runs of over {model.sample_s:g} s, "
            f"on at least {FEWEST_INPUTS} inputs"
        )
    rules = len(model.classes.rules) if model.classes else 0
    report(f"fitted {len(model.equations)} runtime equations and {rules} dwarf rules")
    tree = {TREE_FILE: export(fitted.classifier.trees, len(METRICS))} if fitted.classifier else {}
    return Part(
        name=PART, data=model, models=tree, machines=machines_of(profiles), card=_card(model)
    )


def _card(model: EquationsPart) -> str:
    rows = (
        (f"{e.scope} {e.name}".strip(), e.machine, e.timed or e.unit, e.runs, *figures, e.formula)
        for e in model.equations
        for figures in [(f"{e.log_sigma:.2f}", f"{e.skill:.2f}")]
    )
    lines = [
        "## Runtime equations",
        "",
        f"An equation estimates a runtime from a job's size and its first {model.sample_s:g} s.",
        "A stated or streamed size is timed until a tenth of the work is done.",
        "Spread and skill are measured on held-out runs, and are weak evidence if runs are few.",
        "",
        "- **Spread** is the standard deviation of the error in ln(seconds). 0.1 is about 10%.",
        "- **Skill** is the share of a constant's squared error that the equation removes.",
        "  At 0, the equation is no better than a constant.",
        "",
        *card_table(_COLUMNS, rows),
    ]
    if model.classes:
        trees = model.classes.trees
        lines += ["", "### Dwarf rules", "", "A job's dwarf is its class of computation."]
        if trees > 1:
            lines.append(f"{trees} trees vote on it, and these are the rules of the first.")
        lines += ["The dwarfs of the shipped training programs are model-labelled.", ""]
        lines += [f"- `{rule}`" for rule in model.classes.rules]
    return "\n".join(lines)
