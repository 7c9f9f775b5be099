import pytest

from longaxis.backends.compiled.library import CHOSEN

if CHOSEN is None:
    pytest.skip("No kernels run here.", allow_module_level=True)
