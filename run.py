"""Set up a virtual environment with what a task needs, then run the task in it.

python run.py example [NAME]   a script from examples/, by default quickstart
python run.py test [ARGS]      the tests and the numerical regression grid
python run.py lint             ruff on everything, and mypy on src/ and cpu_kernels/
python run.py kernels          rebuild the kernels that changed
python run.py bench [ARGS]     the benchmark against the peers, on an installed wheel
python run.py scanpy ARGS      Python with these arguments, beside scanpy and its older NumPy
python run.py install EXTRA    only install an extra, such as test-frameworks

Each version of Python has its own environments, such as .venv-3.14.
"""

import subprocess
import sys
import tomllib
import venv
from pathlib import Path

from cpu_kernels.toolchain.library import is_built

ROOT = Path(__file__).resolve().parent


class Environment:
    def __init__(self, suffix=""):
        self.folder = ROOT / f".venv-{sys.version_info.major}.{sys.version_info.minor}{suffix}"
        self.python = self.folder / (
            "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
        )
        if not self.python.exists():
            venv.create(self.folder, with_pip=True)

    def run(self, *arguments):
        if status := subprocess.run([self.python, *arguments], cwd=ROOT, check=False).returncode:
            sys.exit(status)

    def install(self, *arguments):
        print(f"Installing {arguments[-1]} into {self.folder.name} ...", flush=True)
        # On some platforms the newest releases have no wheel, and would need a compiler.
        self.run("-m", "pip", "install", "--quiet", "--prefer-binary", *arguments)


def with_extras(*extras):
    environment = Environment()
    environment.install("--editable", f".[{','.join(extras)}]")
    return environment


def dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return project["dependencies"]


def with_older_numpy(group):
    """A group of tools that do not accept the latest NumPy yet, and our other dependencies."""
    needed = [each for each in dependencies() if not each.startswith("numpy")]
    environment = Environment("-tools")
    environment.install(*needed, "--group", group)
    return environment


def example(name="quickstart"):
    # The first example reads no data set, and should not wait for their download.
    extra = "plot" if name == "quickstart" else "examples"
    with_extras(extra).run(f"examples/{name}.py")


def test(*arguments):
    kernels()
    with_extras("test").run("-m", "pytest", "--numprocesses=auto", "--maxprocesses=8", *arguments)


def lint():
    # Without longaxis itself, since installing it would build the kernels.
    environment = Environment("-lint")
    environment.install(*dependencies(), "--group", "lint")
    environment.run("-m", "ruff", "check")
    environment.run("-m", "ruff", "format", "--check")
    environment.run("-m", "mypy")


def kernels():
    if not is_built():
        with_older_numpy("kernels").run("-m", "cpu_kernels")


def bench(*arguments):
    environment = Environment("-bench")
    environment.install(".[bench]")
    # It asks for Numba, which its PCA does not use.
    environment.install("--no-deps", "dask-ml>=2025.1")
    environment.run("-m", "bench", *arguments)


def scanpy(*arguments):
    environment = with_older_numpy("scanpy")
    environment.install("--no-deps", "--editable", ".")
    environment.run(*arguments)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (example, test, lint, kernels, bench, scanpy)}
    tasks["install"] = with_extras
    if len(sys.argv) < 2 or sys.argv[1] not in tasks:
        sys.exit(__doc__)
    tasks[sys.argv[1]](*sys.argv[2:])
