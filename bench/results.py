"""From a finished contest to its record, and from records to the summary."""

import json
from dataclasses import asdict
from statistics import geometric_mean

from bench.contest import is_peer
from bench.limit import limit_of

FIELDS = ("call", "components", "subject", "default", "goal", "goal_against", "in_mean")
RATIOS = {
    "first_against_accurate": "the fastest accurate peer, first calls",
    "first_against_default": "the default, first calls",
    "against_accurate": "the fastest accurate peer, repeated calls",
    "against_default": "the default, repeated calls",
}
GENERATED_GOALS = {"against_accurate": 3.5, "against_default": 5.5}


def record_of(contest, limits):
    case, entries = contest.case, contest.entries
    timed = {name: entry for name, entry in entries.items() if entry["times"]}
    for name, entry in timed.items():
        seconds = entry["seconds"] = min(entry["times"])
        entry["rows_per_s"], entry["gb_per_s"] = (
            contest.rows / seconds,
            contest.bytes / seconds / 1e9,
        )
        if not is_peer(name, case) and (limit := limit_of(contest, entry, limits[entry["device"]])):
            entry["limit"] = {**limit, "share": limit["seconds"] / seconds}
    record = {
        "data": asdict(case.data),
        **{key: getattr(case, key) for key in FIELDS},
        "contenders": entries,
    }
    if case.subject not in timed:
        return record
    own = timed[case.subject]
    for prefix in ("", "first_"):
        seconds = {n: e[key] for n, e in timed.items() if (key := f"{prefix}seconds") in e}
        if case.subject not in seconds:
            continue
        ratios = {name: time / seconds[case.subject] for name, time in seconds.items()}
        if case.default in ratios:
            record[f"{prefix}against_default"] = ratios[case.default]
        rivals = [name for name in ratios if timed[name]["accurate"] and is_peer(name, case)]
        if best := min(rivals, key=ratios.get, default=None):
            record[f"{prefix}fastest_accurate"] = best
            record[f"{prefix}against_accurate"] = ratios[best]
        if case.goal and (rival := case.goal_against or best) in ratios:
            record[f"{prefix}against_goal"] = ratios[rival]
            is_met = ratios[rival] >= case.goal and own["accurate"]
            record["goal_met"] = record.get("goal_met", True) and is_met
    if case.goal_seconds:
        record["goal_seconds"] = case.goal_seconds
    return record


def goal_of(suite, key, kernels):
    """For the mean of this ratio over a suite, and for its worst case."""
    if suite in ("real", "unseen") and key.endswith("against_accurate"):
        mean, worst = (3.5, 1.5) if kernels == "avx512" else (2.3, 1.1)
        return {"goal": mean, "worst_goal": worst}
    return {"goal": GENERATED_GOALS[key]} if suite == "goals" else {}


def summary_of(records, kernels):
    """For each suite and ratio: the geometric mean, the worst, and how many cases have it."""
    summary = {}
    for suite in dict.fromkeys(record["suite"] for record in records):
        counted = [r for r in records if r["suite"] == suite and r.get("in_mean", True)]
        for key in RATIOS:
            if ratios := {r["name"]: r[key] for r in counted if key in r}:
                summary.setdefault(suite, {})[key] = {
                    "geometric_mean": geometric_mean(ratios.values()),
                    "worst": min(ratios.values()),
                    "worst_case": min(ratios, key=ratios.get),
                    "cases": len(ratios),
                    "of": len(counted),
                    **goal_of(suite, key, kernels),
                }
    return summary


def write(path, header, records):
    """One case a line, at four digits, so that the file is small and its diffs are readable."""

    def text(value):
        short = json.loads(json.dumps(value), parse_float=lambda x: float(f"{float(x):.4g}"))
        return json.dumps(short, ensure_ascii=False)

    fields = {**header, "summary": summary_of(records, header["machine"]["kernels"])}
    lines = "".join(f'"{key}": {text(value)},\n' for key, value in fields.items())
    cases = ",\n".join(map(text, records))
    partial = path.with_suffix(".partial")
    partial.write_text(f'{{\n{lines}"cases": [\n{cases}\n]}}\n', encoding="utf-8")
    partial.replace(path)
