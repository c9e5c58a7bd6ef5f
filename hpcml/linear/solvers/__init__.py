"""The solvers whose ranks hold their rows, and all hold the model."""

from hpcml.linear.solvers.admm import ConsensusAdmm
from hpcml.linear.solvers.base import Solver
from hpcml.linear.solvers.descent import GradientDescent, ModelAveraging
from hpcml.linear.solvers.exact import NormalEquations
from hpcml.linear.solvers.lbfgs import Lbfgs

SOLVERS: dict[str, type[Solver]] = {
    "exact": NormalEquations,
    "lbfgs": Lbfgs,
    "gd": GradientDescent,
    "average": ModelAveraging,
    "admm": ConsensusAdmm,
}
