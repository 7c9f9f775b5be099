"""The chart of throughput, CPU against GPU."""

from matplotlib.figure import Figure

from bench.case import SKLEARN

BARS = {
    "longaxis, GPU": ("#009e73", lambda case: "longaxis (GPU)"),
    "longaxis, CPU": ("#0072b2", lambda case: "longaxis"),
    "fastest accurate peer": (
        "#e69f00",
        lambda case: case.get("first_fastest_accurate", case.get("fastest_accurate")),
    ),
    "default peer": ("#999999", lambda case: case["default"] or SKLEARN),
}


def _rate(entry):
    """Of the first call, where that was timed."""
    return entry["gb_per_s"] * entry["seconds"] / entry.get("first_seconds", entry["seconds"])


def draw(results, path):
    cases = [
        case for case in results["cases"] if "skipped" not in case and case["call"] != "import"
    ]
    main = [c for suite in ("gpu", "real", "goals") for c in cases if c["suite"] == suite]
    cases = [c for c in main if c["suite"] == main[0]["suite"]] or cases
    series = {
        label: (colour, [case["contenders"].get(name(case), {}) for case in cases])
        for label, (colour, name) in BARS.items()
    }
    series = {label: s for label, s in series.items() if any("seconds" in e for e in s[1])}
    figure = Figure((10, 2 + 0.14 * len(cases) * (len(series) + 0.5)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / max(len(series), 1)
    for place, (label, (colour, entries)) in enumerate(series.items()):
        rows = [row for row, entry in enumerate(entries) if "seconds" in entry]
        positions = [row - 0.4 + (place + 0.5) * height for row in rows]
        rates = [_rate(entries[row]) for row in rows]
        bars = axes.barh(positions, rates, height, color=colour, label=label, log=True)
        notes = ["" if entries[row]["accurate"] else ", misses the contract" for row in rows]
        texts = [f"{rate:.3g}{note}" for rate, note in zip(rates, notes, strict=True)]
        axes.bar_label(bars, texts, padding=2, fontsize=7)
    axes.set_yticks(range(len(cases)), [case["name"] for case in cases], fontsize=9)
    is_first = any("first_against_accurate" in case for case in cases)
    axes.set(
        xlabel="GB of input per second" + ", in the first call of a process" * is_first,
        ylim=(max(len(cases), 1) - 0.5, -0.5),
    )
    axes.margins(x=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    machine = results["machine"]
    gpu = (
        f"against {machine['gpu']}" if machine["gpu"] else "CPU alone: this run has no GPU results"
    )
    quick = " (quick mode, tiny inputs)" if results["quick"] else ""
    figure.suptitle(f"{machine['cpu']}, {machine['threads']} threads\n{gpu}{quick}")
    if series:
        figure.legend(loc="outside lower center", ncols=len(series), frameon=False)
    figure.savefig(path, dpi=110)
