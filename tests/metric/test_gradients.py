import numpy as np
import pytest
from scipy.spatial.distance import cdist

from skdropml._common.parallel.threads import Workers
from skdropml._metric.dropout import RULES, Trace
from skdropml._metric.losses import MASS_FLOOR, Hinge, Softmax, SquaredError
from skdropml._metric.solvers.base import Objective
from skdropml._metric.solvers.factored import FactoredSolver
from skdropml._metric.solvers.projected import ProjectedSolver
from skdropml._metric.supervision.comparisons import Pairs, Pool, Quadruplets, Triplets

LABELS = np.array([0, 1, 2, 3, 0, 1, 0, 1, 2, 0, 0, 1])
TARGETS = np.random.default_rng(0).normal(size=(12, 2))
WEIGHTED = Pool(LABELS, 7, np.arange(7.0), np.linspace(0.1, 1, 7))
COMPARISONS = [Pool(LABELS, 7), WEIGHTED, Triplets(), Quadruplets(), Pairs(np.arange(6) % 2 == 0)]
PROBLEMS = [(loss(2), comparison) for loss in (Softmax, Hinge) for comparison in COMPARISONS]
PROBLEMS.append((SquaredError(), Pool(TARGETS, 7)))
LAYERS = {"linear": [(5, 3)], "network": [(5, 8), (8, 6), (6, 3)]}


def make_solver(kind, rng):
    if kind == "projected":
        return ProjectedSolver.start([rng.normal(size=(5, 5)) / 2], [])
    sizes = LAYERS[kind]
    solver = FactoredSolver.start(
        [rng.normal(size=size) / 2 for size in sizes], [np.zeros(n) for _, n in sizes[:-1]]
    )
    for vector in solver.parameters[len(sizes) :]:
        vector += rng.normal(size=vector.shape) / 4
    return solver


@pytest.mark.parametrize("kind", [*LAYERS, "projected"])
@pytest.mark.parametrize(("loss", "comparison"), PROBLEMS, ids=lambda c: type(c).__name__)
@pytest.mark.parametrize(("dropout", "l2_penalty"), [(None, 0.0), ("units", 0.3)])
def test_gradients_match_finite_differences(kind, loss, comparison, dropout, l2_penalty, rng):
    Z, solver = rng.normal(size=(12, 5)), make_solver(kind, rng)
    objective = Objective(loss, RULES[dropout](0.25), l2_penalty)

    def evaluate():
        same_masks = np.random.default_rng(1)
        value, gradients = solver.gradients(Z, comparison, objective, same_masks, Workers(1))
        return value + solver.penalize(gradients, l2_penalty), gradients

    for parameter, gradient in zip(solver.parameters, evaluate()[1], strict=True):
        direction = rng.normal(size=parameter.shape)
        if kind == "projected":
            direction += direction.T
        parameter += 1e-6 * direction
        above = evaluate()[0]
        parameter -= 2e-6 * direction
        slope = (above - evaluate()[0]) / 2e-6
        parameter += 1e-6 * direction
        assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-5, abs=1e-8)
    assert evaluate()[1][0].any()


def test_the_losses_follow_their_definitions(rng):
    Z = rng.normal(size=(12, 3))
    squares, softmax, hinge = cdist(Z, Z, "sqeuclidean"), 0, 0
    squared_error = 0
    for i in range(7):
        others = np.delete(np.arange(12), i)
        own, foreign = others[LABELS[others] == LABELS[i]], others[LABELS[others] != LABELS[i]]
        mass = np.exp(-squares[i, own]).sum() / np.exp(-squares[i, others]).sum()
        softmax -= np.log((mass + MASS_FLOOR) / (1 + MASS_FLOOR)) / 7
        mean = np.average(TARGETS[others], axis=0, weights=np.exp(-squares[i, others]))
        squared_error += np.square(mean - TARGETS[i]).sum() / 14
        targets = np.sort(squares[i, own])[:2]
        hinge += np.maximum(1 + targets[:, None] - squares[i, foreign], 0).sum() / 14
    for loss, labels, expected in [
        (Softmax, LABELS, softmax),
        (Hinge, LABELS, hinge),
        (SquaredError, TARGETS, squared_error),
    ]:
        pool = Pool(labels, 7)
        found, _ = loss(2).mean(pool.distances(Z, Z, Workers(1)), pool)
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["linear", "projected"])
def test_trace_dropout_adds_the_gradient_of_the_trace_on_average(kind, rng):
    Z, solver = rng.normal(size=(12, 5)), make_solver(kind, rng)

    def gradient(dropout):
        objective = Objective(Hinge(), dropout, 0.0)
        return solver.gradients(Z, Triplets(), objective, rng, Workers(1))[1][0]

    extras = np.array([gradient(Trace(0.5)) for _ in range(5000)]) - gradient(RULES[None]())
    points = solver.points(Z, Workers(1))
    pull = Hinge().mean(Triplets().distances(*points, Workers(1)), Triplets())[1][:, 0].sum()
    of_trace = np.eye(5)
    if kind == "linear":
        of_trace = 2 * np.exp(2 * solver.parameters[1])[:, None] * solver.parameters[0]
    assert pull > 0
    standard_errors = extras.std(axis=0) / len(extras) ** 0.5
    assert np.abs(0.5 * pull * of_trace).max() > 10 * standard_errors.max()
    assert (np.abs(extras.mean(axis=0) - 0.5 * pull * of_trace) < 4 * standard_errors).all()
