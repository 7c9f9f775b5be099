"""How the files beside this one were made. Never run it once format 3 has been released.

They hold the models of format 2's script, and this runs that script with another folder.
"""

from pathlib import Path

script = Path(__file__).parents[1] / "format-2/write.py"
exec(script.read_text(encoding="utf-8"), {"__name__": "__main__", "__file__": __file__})
