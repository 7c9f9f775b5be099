"""The least time that longaxis's route could take, at the rates measured in the run."""

from bench.case import FITS

KRYLOV_BLOCK = 16
"""The report does not give the block width, so the limit assumes a narrow one."""
PRODUCTS = {"transform": 1, "inverse_transform": 1, "hotelling_t2": 1}
PRODUCTS |= {"score": 2, "reconstruction_error": 2}


def limit_of(contest, entry, rates):
    """With e stored elements, m = min(n, d), k components and p passes.

    Small factorisations are left out, so the limit is loose for tiny and for square inputs.
    """
    case, e = contest.case, contest.elements
    n, d, k = contest.rows, case.data.columns, case.count
    m, route = min(n, d), entry.get("route")
    passes = entry.get("passes", 1) if case.call in FITS else 1
    if case.call in PRODUCTS:
        formula, operations = f"{2 * PRODUCTS[case.call]}ek", 2 * PRODUCTS[case.call] * e * k
    elif case.call == "lstsq" or route == "full":
        formula, operations = "2nd·m", 2 * n * d * m
    elif route is None or case.call not in FITS:
        return None
    elif route == "randomized" and passes > 2:
        formula, operations = f"4e·{KRYLOV_BLOCK}p", 4 * e * KRYLOV_BLOCK * passes
    else:
        # A wide fit spends up to two passes on the means and the axes.
        grams = max(passes - 2 * (n < d), 1) if route == "refined" else 1
        formula, operations = f"{grams}e·m".removeprefix("1"), grams * e * m * (e / (n * d))
        if n < d:
            formula, operations = formula + " + 2ek", operations + 2 * e * k
    if case.call == "fit_transform":
        formula, operations, passes = formula + " + 2ek", operations + 2 * e * k, passes + 1
    # Bytes multiply exactly in float32.
    narrow = case.data.dtype == "uint8" or (case.precision == "float32" and case.call != "lstsq")
    times = {
        "operations": operations / rates["float32" if narrow else "float64"],
        "bandwidth": contest.bytes * passes / rates["bandwidth"],
    }
    if entry["device"] == "gpu" and case.form != "card":
        times["transfer"] = contest.bytes / rates["transfer"]
    bound = max(times, key=times.get)
    return {"seconds": times[bound], "bound": bound, "formula": formula, "operations": operations}
