"""What is measured: an input, a call, and who competes."""

from dataclasses import dataclass, field, replace

SKLEARN = "scikit-learn"
ONE_SHOT = "longaxis in one call"
"""What a stream is measured against."""
GPU = " (GPU)"
"""Ends the name of a contender that works on the card."""
GENERATED = ("harmonic", "flat", "steep", "deficient", "sparse")
FITS = ("fit", "fit_transform", "partial_fit", "svd")


@dataclass(frozen=True)
class Data:
    rows: int
    columns: int
    dtype: str = "float32"
    """Or "mixed", for a frame whose columns keep their own types."""
    kind: str = "harmonic"
    """A spectrum of `inputs.SPECTRA`, "sparse", or the name of a loader in `bench.real`."""
    density: float = 0.0
    on_card: bool = False
    """A generated input is then made on the GPU whenever it is needed, and never stored."""
    container: str = "array"
    """Or "csr", or "frame" for pandas."""

    @property
    def real(self):
        return self.kind not in GENERATED


@dataclass(frozen=True)
class Case:
    data: Data
    components: int | None
    call: str = "fit"
    form: str = "array"
    """How the data is handed over: see `forms.present`."""
    options: dict = field(default_factory=dict)
    """Arguments of longaxis.PCA. The peers do the nearest thing."""
    weighted: bool = False
    default: str | None = SKLEARN
    peers: tuple[str, ...] = ()
    goal: float | None = None
    """The wanted speed-up over the fastest accurate peer, or over `goal_against`."""
    goal_against: str | None = None
    goal_seconds: float | None = None
    in_mean: bool = True
    first_call: bool = False
    """Whether the first call of a new process is timed too. `goal` is then for both times."""
    share: float | None = None
    """A share of the variance to ask for. `components` is then the count that it comes to."""
    batch: int | None = None
    """The rows that `transform` gets, if not all."""

    @property
    def label(self):
        data = self.data
        if self.call == "import":
            return "import"
        parts = [self.call, f"{data.rows}x{data.columns}", data.dtype]
        parts += [f"k{self.asked or 'all'}"] * (self.call != "lstsq")
        parts += [f"batch{self.batch}"] * bool(self.batch)
        parts += [part for part in (data.kind, self.form) if part not in ("harmonic", "array")]
        return "-".join([*parts, *self.options, *["weighted"] * self.weighted])

    @property
    def asked(self):
        """The argument `n_components`."""
        return self.share or self.components

    @property
    def count(self):
        return self.components or min(self.data.rows, self.data.columns)

    @property
    def centred(self):
        return self.call != "svd" and self.options.get("center", True)

    @property
    def precision(self):
        """The type whose contract every contender is held to."""
        narrow = self.data.dtype in ("float32", "float16")
        return self.options.get("dtype", "float32" if narrow else "float64")

    @property
    def subject(self):
        return "longaxis" + GPU if self.data.on_card else "longaxis"

    def shrunk(self):
        """The same case on a generated input of a size that only shows errors."""
        data = self.data
        rows, columns = data.rows, data.columns
        rows, columns = (40, 160) if rows < columns else (min(rows, 600), min(columns, 40))
        data = replace(data, rows=rows, columns=columns)
        if data.container == "csr":
            data = replace(data, kind="sparse", density=0.2)
        elif data.real:
            data = replace(data, kind="harmonic")
        components = self.components and min(self.components, 5)
        return replace(self, data=data, components=components, share=None)
