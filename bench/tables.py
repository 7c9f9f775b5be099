"""The results as Markdown."""

from bench.results import RATIOS

LEGEND = """\
Error is the true error as a multiple of what the contract allows, so up to 1 passes. Ratios above 1
favour longaxis. Limit is the share of the measured limit, with what bounds it and the operations
counted, for n x d data with e stored elements, m = min(n, d), k components and p passes."""
OWN = ("Repeated call", "Error", "Rows/s", "GB/s", "Extra MB", "Route (passes)", "Limit")
MEANS = ("Against", "Geometric mean", "Worst", "Worst case", "Cases")


def markdown(results):
    parts = ["# Benchmark", _machine(results), LEGEND]
    if results["quick"]:
        parts.append("**Quick mode: the inputs are shrunk, and the times mean nothing.**")
    measured = [case for case in results["cases"] if "skipped" not in case]
    for suite in dict.fromkeys(case["suite"] for case in measured):
        cases = [case for case in measured if case["suite"] == suite]
        heads, cells = _COMPARISONS.get(suite, _AGAINST_PEERS)
        rows = [[c["name"], *cells(c, cases), *_own(c["contenders"][c["subject"]])] for c in cases]
        parts.append(f"## {suite}")
        if means := results["summary"].get(suite):
            parts.append(_table(MEANS, [_mean(suite, *mean) for mean in means.items()]))
        parts.append(_table(["Case", *heads, *OWN], rows))
    others = [
        [case["name"], name, _first_time(entry), *_own(entry)[:5]]
        for case in measured
        for name, entry in case["contenders"].items()
        if name != case["subject"] and entry["status"] != "not applicable"
    ]
    if others:
        parts += [
            "## Other contenders",
            _table(["Case", "Contender", "First call", *OWN[:5]], others),
        ]
    if skipped := [[c["name"], c["skipped"]] for c in results["cases"] if "skipped" in c]:
        parts += ["## Skipped", _table(["Case", "Reason"], skipped)]
    return "\n\n".join(parts) + "\n"


def _machine(results):
    machine = results["machine"]
    blas = {f"{b['internal_api']} {b['version']} ({b['architecture']})" for b in machine["blas"]}
    lines = [
        f"{results['date']}: {machine['cpu']}, {machine['threads']} threads, "
        + (machine["gpu"] or "no GPU results"),
        f"Kernels: {machine.get('kernels', 'not recorded')}",
        "BLAS: " + ", ".join(sorted(blas)),
        ", ".join(f"{name} {version}" for name, version in sorted(machine["versions"].items())),
    ]
    for device, rates in machine["limits"].items():
        shown = (
            f"{name} {rate / 1e9:,.1f} {'GFLOP/s' if 'float' in name else 'GB/s'}"
            for name, rate in rates.items()
        )
        lines.append(f"Measured on the {device.upper()}: " + ", ".join(shown))
    return "\n".join(f"- {line}" for line in lines)


def _table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '/') for c in line)} |" for line in lines)


def _time(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def _first_time(entry):
    return _time(entry["first_seconds"]) if "first_seconds" in entry else ""


def _times(ratio):
    return f"{ratio:.2f}x" if ratio else ""


def _own(entry):
    if entry["status"] != "ok":
        return [f"{entry['status']}: {entry['note']}", *[""] * (len(OWN) - 1)]
    error = f"{max(entry['errors'].values()):.2g}" if entry["errors"] else ""
    limit = entry.get("limit")
    return [
        _time(entry["seconds"]) + " (called once)" * entry.get("cold", False),
        error if entry["accurate"] else f"**{error}**",
        f"{entry['rows_per_s']:.3g}",
        f"{entry['gb_per_s']:.3g}",
        f"{entry['peak_bytes'] / 1e6:.0f}",
        f"{entry['route']} ({entry['passes']})" if "passes" in entry else "",
        f"{limit['share']:.0%} ({limit['bound']}; {limit['formula']})" if limit else "",
    ]


def _mean(suite, key, mean):
    def beside_goal(ratio, goal):
        verdict = goal and f" (goal {goal:g}x {'met' if ratio >= goal else '**missed**'})"
        return _times(ratio) + (verdict or "")

    return [
        "the best forced solver" if suite.endswith("sweep") else RATIOS[key],
        beside_goal(mean["geometric_mean"], mean.get("goal")),
        beside_goal(mean["worst"], mean.get("worst_goal")),
        mean.get("worst_case", ""),
        f"{mean['cases']} of {mean.get('of', mean['cases'])}",
    ]


def _met(case):
    return {True: " met", False: " **missed**", None: ""}[case.get("goal_met")]


def _against_peers(case, _):
    default = case["contenders"].get(case["default"], {})
    note = "" if default.get("accurate", True) else ", wrong"
    against = case.get("against_default")
    goal = f"{case['goal']:g}x{_met(case)}" if case["goal"] else ""
    if case.get("goal_against"):
        goal += f" ({_times(case.get('against_goal'))} against {case['goal_against']})"
    best = case.get("fastest_accurate")
    aside = "" if case.get("in_mean", True) else ", not in the means"
    return [
        f"{_times(case['against_accurate'])} ({best}){aside}" if best else "none finished",
        goal + (f"; time goal {_time(case['goal_seconds'])}" if "goal_seconds" in case else ""),
        f"{_times(against)} ({case['default']}{note})" if against else "",
    ]


def _first_calls(case, cases):
    best, (repeated, _, _) = case.get("first_fastest_accurate"), _against_peers(case, cases)
    is_right = case["contenders"].get(case["default"], {}).get("accurate", True)
    return [
        _first_time(case["contenders"][case["subject"]]),
        f"{_times(case['first_against_accurate'])} ({best})" if best else "",
        _times(case.get("first_against_default")) + ("" if is_right else " (wrong)"),
        repeated,
    ]


def _against_rival(case, _):
    is_right = case["contenders"][case["goal_against"]].get("accurate", True)
    return [
        case["goal_against"] + ("" if is_right else " (wrong)"),
        _first_time(case["contenders"][case["subject"]]),
        *(_times(case.get(key)) for key in ("first_against_goal", "against_goal")),
        f"{case['goal']:.2g}x{_met(case)}",
    ]


def _against_forced(case, _):
    if "fastest_accurate" not in case:
        return [""] * 3
    ratio = f"{1 / case['against_accurate']:.2f}"
    return [ratio, f"{1 / case['goal']:.2g}{_met(case)}", case["fastest_accurate"].split()[-1]]


def _growth(case, cases):
    own = case["contenders"][case["subject"]]
    for other in cases:
        before = other["contenders"][other["subject"]]
        tenfold = {**other["data"], "rows": 10 * other["data"]["rows"]}
        paired = (tenfold, other["call"]) == (case["data"], case["call"])
        if paired and own["times"] and before["times"]:
            growth = (own["peak_bytes"] - before["peak_bytes"]) / 1e6
            return [_times(own["seconds"] / before["seconds"]), f"{growth:+.0f}"]
    return ["", ""]


def _on_disk(case, _):
    return [f"{case['data']['rows'] * case['data']['columns']:,}", "under 256 MB"]


_AGAINST_PEERS = (("Against fastest accurate", "Goal", "Against default"), _against_peers)
_AGAINST_FORCED = (("auto / best forced", "Goal", "Best forced"), _against_forced)
_FIRST_CALLS = (
    (
        "First call",
        "Against fastest accurate",
        "Against default",
        "Repeated, against fastest accurate",
    ),
    _first_calls,
)
_COMPARISONS = {
    "real": _FIRST_CALLS,
    "unseen": _FIRST_CALLS,
    "everyday": (("Rival", "First call", "Against it", "Repeated", "Goal"), _against_rival),
    "sweep": _AGAINST_FORCED,
    "real-sweep": _AGAINST_FORCED,
    "scaling": (("Time over a tenth of the rows (goal 10x)", "More MB (goal 0)"), _growth),
    "disk": (("Elements", "Goal"), _on_disk),
}
