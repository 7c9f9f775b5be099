"""Time longaxis beside its peers, with the true error beside each time."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import cache
from bench.suites import SUITES

HERE = Path(__file__).parent
GPU_SECONDS = 300
HELD_TO_AVX2 = {
    "LONGAXIS_KERNELS": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
}
"""oneDAL, under scikit-learn-intelex, has no such variable."""


def parse():
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog=f"Inputs and truths are kept in ${cache.VARIABLE}, or ~/.cache/longaxis-bench.",
    )
    add = parser.add_argument
    add("--quick", action="store_true", help="tiny generated inputs, for errors only")
    add("--gpu", action="store_true", help="the GPU suite; fails without a card")
    add("--avx2", action="store_true", help="hold longaxis and the peers to AVX2")
    names = [name for name in SUITES if name != "gpu"]
    add("--suite", nargs="+", action="extend", choices=names, help="default: real")
    add("-k", default="", metavar="EXPR", help="choose cases by name, as in pytest")
    add("--peers", choices=("all", "default", "none"), default="all")
    add("--output", type=Path, default=Path("build/bench"), metavar="DIR")
    add("--seconds", type=float, help=f"start nothing after this long; {GPU_SECONDS} with --gpu")
    add("--prepare", action="store_true", help="only cache the inputs and their truths")
    add("--report", type=Path, metavar="FILE", help="only redraw the table and chart of this JSON")
    options = parser.parse_args()
    if options.gpu:
        options.suite = ["gpu", *(options.suite or [])]
        options.seconds = options.seconds or GPU_SECONDS
    usual = [name for name in names if name != "unseen"] if options.quick else ["real"]
    options.suite = list(dict.fromkeys(options.suite or usual))
    return options


def report(path):
    from bench import chart, tables

    results = json.loads(path.read_text(encoding="utf-8"))
    text = tables.markdown(results)
    path.with_suffix(".md").write_text(text, encoding="utf-8")
    chart.draw(results, path.with_suffix(".png"))
    print(text.partition("## Other contenders")[0])
    print(f"All contenders: {path.with_suffix('.md')}, with the .json and .png beside it.")


def prepare(suites):
    from bench.real.packages import UnavailableError
    from bench.truth import truth_for

    for suite in suites:
        cases, ready = list(SUITES[suite]()), 0
        for case in cases:
            try:
                truth_for(case)
                ready += 1
            except UnavailableError as reason:
                print(f"{case.label}: {reason}")
        print(f"{suite}: {ready} of {len(cases)} cases are ready.", flush=True)


def require_card():
    # scikit-learn takes CuPy arrays only if SciPy is imported with this set.
    os.environ["SCIPY_ARRAY_API"] = "1"
    from bench import card

    try:
        card.name()
    except Exception as error:
        sys.exit(f"--gpu needs CuPy and a CUDA card. {type(error).__name__}: {error}")


def measure(options):
    if options.gpu:
        require_card()
    import pytest

    from bench.run import Run

    options.output.mkdir(parents=True, exist_ok=True)
    name = "-".join(["quick"] if options.quick else options.suite) + "-avx2" * options.avx2
    run = Run(options, options.output / f"{name}.json")
    arguments = ["-c", str(HERE / "pytest.ini"), str(HERE / "measure.py"), "-k", options.k]
    # Other packages' plugins would load their libraries into this process.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    status = pytest.main([*arguments, "-p", "pytest_benchmark.plugin"], plugins=[run])
    if run.records:
        report(run.path)
    return status


def main():
    options = parse()
    if options.avx2 and not HELD_TO_AVX2.items() <= os.environ.items():
        # Libraries read these when they are loaded, and NumPy already has been.
        command = [sys.executable, "-m", "bench", *sys.argv[1:]]
        return subprocess.run(command, env=os.environ | HELD_TO_AVX2, check=False).returncode
    # A console's code page may lack the tables' symbols.
    sys.stdout.reconfigure(errors="replace")
    if options.report:
        return report(options.report)
    if options.prepare:
        return prepare(options.suite)
    # Windows cannot delete a file that is still mapped.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if options.quick:
            os.environ[cache.VARIABLE] = folder
        return measure(options)


if __name__ == "__main__":
    sys.exit(main())
