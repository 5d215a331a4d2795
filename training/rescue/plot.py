"""Draws kept against waste, beside what a site can have without a forecast."""

from pathlib import Path

from lastlap.training.rescue.evaluation import Details, RescueEvaluation


def draw(result: RescueEvaluation, details: Details, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4.4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for curve, colour, label in (
        (details.curve, "tab:blue", "lastlap, as waste_cost varies"),
        (details.history_curve, "tab:orange", "history alone"),
    ):
        scores = list(curve.values())
        wastes, kepts = [s.waste for s in scores], [s.kept for s in scores]
        axes.plot(wastes, kepts, ".-", color=colour, label=label)
    apps = result.apps.values()
    axes.scatter([s.waste for s in apps], [s.kept for s in apps], 12, "0.7", label="each program")
    for waste, kept, label, offset in (
        (result.waste, result.kept, "default", (6, -12)),
        (1.0, 1.0, "flat grace", (-40, 7)),
        (details.oracle.waste, details.oracle.kept, "oracle", (-8, 7)),
        (0.0, 0.0, "no extension", (6, 4)),
    ):
        axes.plot(waste, kept, "o", color="black")
        axes.annotate(label, (waste, kept), xytext=offset, textcoords="offset points")
    axes.set(
        xlabel="waste, against flat grace",
        ylabel="rescues kept, against flat grace",
        ylim=(-0.04, 1.09),
        title=f"{result.runs} runs, each {result.hold_out} held out",
    )
    axes.legend(loc="lower right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
