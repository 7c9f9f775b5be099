"""How unusual.pickle was made, by commit 6ac6394. Never run it on a later one."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from longaxis import PCA
from tests.support import problems

X = problems.falling(300, 5) + 3
masked = np.ma.masked_equal(X * [1, 0, 1, 1, 1], 0)
labelled = pd.DataFrame(X, columns=np.arange(5) / 2)
models = PCA().fit(masked), PCA(5).partial_fit(masked), PCA(2).fit(labelled)
Path(__file__).with_name("unusual.pickle").write_bytes(pickle.dumps(models))
