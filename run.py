"""Set up a virtual environment in .venv with what a task needs, then run the task in it.

python run.py example [NAME]   a script from examples/, by default quickstart
python run.py test [ARGS]      the tests and the numerical regression grid
python run.py lint             ruff on everything, and mypy on src/
python run.py bench [ARGS]     the benchmark against the peers
python run.py install EXTRA    only install an extra, such as test-frameworks
"""

import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
EXTRAS = {"example": "plot", "test": "test", "lint": "lint,dask,plot", "bench": "test,bench"}


def python(*arguments):
    if status := subprocess.run([PYTHON, *arguments], cwd=ROOT, check=False).returncode:
        sys.exit(status)


def main(task="", *arguments):
    extras = ",".join(arguments) if task == "install" else EXTRAS.get(task)
    if not extras:
        sys.exit(__doc__)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    print(f"Installing .[{extras}] into {ENVIRONMENT.name} ...", flush=True)
    # On some platforms the newest releases have no wheel, and would need a compiler.
    python("-m", "pip", "install", "--quiet", "--prefer-binary", "--editable", f".[{extras}]")
    if task == "example":
        python(f"examples/{arguments[0] if arguments else 'quickstart'}.py")
    elif task == "test":
        python("-m", "pytest", "--numprocesses=auto", "--maxprocesses=8", *arguments)
    elif task == "lint":
        python("-m", "ruff", "check")
        python("-m", "ruff", "format", "--check")
        python("-m", "mypy")
    elif task == "bench":
        python("-m", "bench", *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
