"""How far an answer is from the truth, as a multiple of what the contract allows."""

import numpy as np

from tests.support.oracle import Truth, errors_of


def judge(case, answer, truth, head):
    """The errors by part. `head` holds the first rows of the input."""
    if "solution" in answer:
        return {"solution": _solution_error(answer["solution"], truth, case.precision)}
    if "axes" not in answer:
        return {}
    axes = answer["axes"].astype(case.precision)
    if axes.shape != (case.count, case.data.columns):
        raise ValueError(f"Axes of shape {axes.shape} came back for {case.count} components.")
    errors = errors_of(answer["values"], axes, _completed(truth, axes, case))
    parts = {
        "values": np.max(errors.value / errors.allowed),
        "axes": max(np.max(errors.spill / errors.allowed), errors.orthogonality / errors.tol),
    }
    if "scores" in answer:
        scores = answer["scores"]
        right = (head[: len(scores)] - truth["mean"]) / truth["scale"] @ axes.T
        if case.options.get("whiten"):
            right *= np.sqrt(case.data.rows - 1) / answer["values"]
        parts["scores"] = np.linalg.norm(scores - right) / np.linalg.norm(right) / errors.tol
    return parts


def _completed(truth, axes, case):
    """The oracle takes unlisted directions as null, which would overstate the last gap.

    So whatever the axes have outside the listed ones is given the last listed value.
    """
    values, known = truth["values"], truth["axes"]
    limit = min(case.data.rows, case.data.columns)
    if len(values) < limit:
        rest = np.linalg.qr(np.vstack([known, axes]).T)[0].T[len(known) :]
        values, known = np.append(values, [values[-1]] * len(rest)), np.vstack([known, rest])
    return Truth(values, known, truth["mean"], truth["scale"], limit, case.data.rows - 1)


def _solution_error(solution, truth, precision):
    """lstsq may have ten times NumPy's error."""
    right = truth["solution"]
    rounding = np.finfo(precision).eps * np.linalg.norm(right)
    allowed = 10 * max(np.linalg.norm(truth["numpy"] - right), rounding)
    return np.linalg.norm(solution - right) / allowed
