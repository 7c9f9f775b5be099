"""The cases. Variances fall as 1/i unless a kind is named."""

from dataclasses import replace
from functools import partial

from bench.case import ONE_SHOT, SKLEARN, Case, Data
from bench.real import chosen
from bench.real import unseen as held_out

F32, F64 = "float32", "float64"
NEAR_BEST = 1 / 1.2
"""`auto` should be within 20% of the best forced solver."""

# Likely winners come first, because the best time so far caps the later peers.
SOLVERS = tuple(f"{SKLEARN} {name}" for name in ("covariance_eigh", "arpack", "randomized", "full"))
OTHERS = ("intelex", "faiss", "torch.pca_lowrank", "torch.pca_lowrank thorough")
DENSE = (SOLVERS[0], *OTHERS[:2], *SOLVERS[1:], *OTHERS[2:])
# A covariance matrix of thousands of columns is rarely the winner.
WIDE = (SOLVERS[1], *(name for name in DENSE if name != SOLVERS[1]))
FORCED = tuple(
    f"longaxis {name}"
    for name in ("covariance_eigh", "randomized", "refined", "covariance_svd", "full")
)
MODELS = (SOLVERS[0], "intelex", "faiss")
INCREMENTAL = {"default": "IncrementalPCA"}


def sparse(rows, columns, density):
    return Data(rows, columns, F64, "sparse", density, container="csr")


def peers_for(data):
    if data.container == "csr":
        return SOLVERS[:2]
    return WIDE if data.columns > 2500 else DENSE


def real():
    for case in chosen.cases():
        yield replace(case, peers=peers_for(case.data), first_call=True)


def unseen():
    for case in held_out.cases():
        yield replace(case, peers=peers_for(case.data), first_call=True)


def everyday():
    """Small inputs, all components and cheap calls, where the Gram pass is little of the time."""
    against_default = partial(Case, goal_against=SKLEARN, first_call=True)
    fit = partial(against_default, call="fit_transform")
    yield fit(Data(8000, 768, F32, "commonest_tokens"), None, goal=1.3)
    yield fit(Data(768, 768, F32, "gpt2_projection"), None, goal=1.3)
    yield fit(Data(30_000, 768, F32, "common_tokens"), 554, share=0.9, goal=2.5)
    yield fit(Data(20, 3, F64, "exercises"), 2, goal=1.5)
    yield fit(Data(150, 4, F64, "iris"), 2, goal=1.5)
    yield fit(Data(777, 17, "mixed", "colleges", container="frame"), 5, goal=1.5)
    sentences = Data(20_000, 384, F32, "sentence_embeddings")
    for batch in (64, 300):
        yield against_default(sentences, 64, "transform", batch=batch, goal=2)
    yield against_default(sentences, 64, "get_covariance", goal=1)
    one_shot = {"default": None, "peers": (ONE_SHOT,), "goal_against": ONE_SHOT, "first_call": True}
    for data, k in ((Data(400_000, 256), 32), (Data(200_000, 192, F32, "photo_patches"), 32)):
        yield Case(data, k, "partial_fit", goal=1 / 1.5, **one_shot)


def real_sweep():
    for case in chosen.cases():
        yield replace(case, default=None, peers=FORCED, goal=NEAR_BEST)


def goals():
    # The goals of `fit`, then of `transform`.
    tall = [
        (Data(2_000_000, 32), 8, 6, 4),
        (Data(1_000_000, 100, F64), 10, 4, 6),
        (Data(500_000, 256), 32, 2.5, 2),
        (Data(100_000, 768), 64, 2.3, 2),
    ]
    fits = [
        (Data(150, 4, F64), 2, 1.5),
        *(entry[:3] for entry in tall),
        (Data(50_000, 2000), 50, 2.5),
        (Data(8000, 8000), 20, 3.5),
        (Data(5000, 1000, F64), None, None),
        (Data(500, 50_000, F64), 20, None),
        (Data(500, 50_000, F64), None, None),
    ]
    for data, k, goal in fits:
        yield Case(data, k, peers=peers_for(data), goal=goal)
    # scikit-learn's default is wrong here, so its SVD takes that place.
    steep = Data(200_000, 200, F64, "steep")
    yield Case(steep, None, default=SOLVERS[3], peers=(SKLEARN, *OTHERS))
    for data, k, _, goal in tall:
        yield Case(data, k, "transform", peers=MODELS, goal=goal)
    yield Case(Data(10_000, 256), 32, "transform", peers=MODELS, batch=1)
    for data, goal in ((sparse(100_000, 2000, 0.07), 8), (sparse(200_000, 30_000, 0.002), 9)):
        yield Case(data, 50, peers=peers_for(data), goal=goal)
    one_shot = {"peers": (ONE_SHOT,), "goal": 1 / 1.25, "goal_against": ONE_SHOT}
    yield Case(Data(400_000, 256), 32, "partial_fit", **one_shot, **INCREMENTAL)
    yield Case(Data(2_000_000, 256), 32, form="dask", default="dask-ml", peers=("dask-ml full",))
    for dtype in (F32, "uint8"):
        yield Case(replace(chosen.FASHION, dtype=dtype), 50, "fit_transform", peers=DENSE)
    yield Case(Data(1_000_000, 100, F64), None, "lstsq", default="numpy.linalg.lstsq")
    # The goals of the means were set for the cases above.
    for call in ("svd", "lstsq"):
        default = f"numpy.linalg.{call}"
        yield Case(Data(200, 10, F64), None, call, default=default, goal=0.5, in_mean=False)


def wide():
    small, large = Data(200, 10, F64), Data(200_000, 128)
    calls = ("fit", "fit_transform", "transform", "inverse_transform", "score")
    for data, k in ((small, 3), (large, 16)):
        for call in (*calls, "hotelling_t2", "reconstruction_error", "get_precision"):
            yield Case(data, k, call)
        yield Case(data, k, "partial_fit", **INCREMENTAL)
        yield Case(data, None, "svd", default="numpy.linalg.svd")
        yield Case(data, None, "lstsq", default="numpy.linalg.lstsq")
    yield Case(Data(20_000, 1000), 20, "svd", default="scipy svds")
    yield Case(sparse(50_000, 10_000, 0.002), 20, "svd", default="scipy svds")
    for call in ("fit", "transform"):
        yield Case(sparse(50_000, 10_000, 0.002), 20, call)
    shapes = [(3_000_000, 3), (3000, 50), (30_000, 400), (1200, 1200), (100, 60_000), (1000, 5000)]
    for shape in shapes:
        for k in (2, None):
            yield Case(Data(*shape), k)
    for kind in ("flat", "steep", "deficient"):
        yield Case(Data(50_000, 200, F64, kind), None)
        yield Case(Data(5000, 2000, F32, kind), 20)
    for form in ("fortran", "strided", "pandas", "polars", "torch"):
        yield Case(large, 16, form=form)
    for dtype in ("uint8", "float16", "int64"):
        yield Case(replace(large, dtype=dtype), 16)
    yield Case(replace(large, dtype="uint8"), 16, options={"dtype": F32})
    yield Case(large, 16, weighted=True, default="numpy.cov")
    yield Case(large, 16, options={"scale": True})
    yield Case(large, 16, options={"center": False}, default="TruncatedSVD")
    yield Case(large, 16, "fit_transform", options={"whiten": True})
    yield Case(replace(chosen.FASHION, dtype=F32), None)
    for k in (2, 128):
        yield Case(chosen.GPT2_EMBEDDINGS, k, "fit_transform")
    yield Case(small, 3, "import")


def sweep():
    shapes = [
        (Data(1000, 20, F64), 5),
        (Data(500_000, 16), 4),
        (Data(100_000, 200, F64), 10),
        (Data(20_000, 1000), 2),
        (Data(20_000, 1000), 100),
        (Data(10_000, 3000), 10),
        (Data(4000, 4000), 5),
        (Data(1500, 1500, F64), 150),
        (Data(600, 520, F64, "flat"), 5),
        (Data(2400, 800, F32, "flat"), 80),
        (Data(2000, 500, F64), None),
        (Data(1500, 15_000), 10),
        (Data(50_000, 100, F64, "steep"), None),
    ]
    for data, k in shapes:
        yield Case(data, k, default=None, peers=FORCED, goal=NEAR_BEST)


def scaling():
    """Pairs, the second of each with ten times the rows."""
    for data, call in (
        (Data(200_000, 128), "fit"),
        (sparse(50_000, 5000, 0.005), "fit"),
        (Data(200_000, 128), "partial_fit"),
    ):
        for times in (1, 10):
            yield Case(replace(data, rows=data.rows * times), 16, call, default=None)


def disk():
    """8.7 GB, and more than 2³¹ elements."""
    yield Case(Data(8_500_000, 256), 32, form="memmap", default=None)


def gpu():
    svd, upload = "torch.linalg.svd (GPU)", "upload, then longaxis (GPU)"
    names = ("cuML or its recipe", "CuPy with syrk", f"{SKLEARN} on torch", SKLEARN, *OTHERS[2:])
    peers = (*(f"{name} (GPU)" for name in names), svd, "longaxis", SKLEARN)
    for images in (replace(chosen.FASHION, dtype=F32), Data(70_000, 784)):
        data = replace(images, on_card=True)
        yield Case(data, 50, "fit_transform", "card", default=None, peers=peers, goal=3)
    for shape, k, seconds in (
        ((10_000_000, 128), 16, 0.010),
        ((2_000_000, 1024), 64, 0.045),
        ((200_000, 8192), 50, 0.150),
    ):
        data = Data(*shape, on_card=True)
        yield Case(data, k, form="card", default=None, peers=peers, goal=3, goal_seconds=seconds)
    steep = Data(2_000_000, 256, F64, "steep", on_card=True)
    yield Case(steep, None, form="card", default=svd, peers=peers, goal=5, goal_against=svd)
    host = Data(10_000_000, 500, on_card=True)
    peers = (peers[0], "longaxis", SKLEARN)
    yield Case(host, 64, default=upload, peers=peers, goal=2, goal_against=upload)


SUITES = {
    suite.__name__.replace("_", "-"): suite
    for suite in (real, unseen, everyday, real_sweep, goals, wide, sweep, scaling, disk, gpu)
}
