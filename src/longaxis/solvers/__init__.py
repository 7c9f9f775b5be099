"""One method a file. Each declares its cost, its memory and what it can follow."""

from longaxis.solvers.covariance import Covariance, CovarianceSvd
from longaxis.solvers.full import Full
from longaxis.solvers.krylov import Krylov
from longaxis.solvers.refined import Refined
from longaxis.solvers.step import Step
from longaxis.solvers.subspace import Subspace

SOLVERS: tuple[type[Step], ...] = (Krylov, Covariance, CovarianceSvd, Subspace, Refined, Full)
