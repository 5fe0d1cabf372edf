import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import rel_entr

from flexure.lab import objectives

ROBUST = {
    "kl": (objectives.kl_objective, lambda q, p: rel_entr(q, p).sum()),
    "chi2": (objectives.chi_square_objective, lambda q, p: ((q - p) ** 2 / p).sum()),
}


def problem(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=9), rng.dirichlet(np.full(9, 8.0))


def worst_case(losses, nominal, divergence, rho):
    """The definition itself, handed to a general optimiser."""
    found = minimize(
        lambda q: -q @ losses,
        nominal,
        method="SLSQP",
        bounds=[(1e-12, 1)] * len(losses),
        constraints=[
            {"type": "eq", "fun": lambda q: q.sum() - 1},
            {"type": "ineq", "fun": lambda q: rho - divergence(q, nominal)},
        ],
        options={"ftol": 1e-11, "maxiter": 500},
    )
    return -found.fun, found.x


def value_and_gradient(objective, losses, nominal, rho):
    losses = torch.tensor(losses, requires_grad=True)
    value = objective(losses, torch.tensor(nominal), rho)
    value.backward()
    return value.item(), losses.grad.numpy()


@pytest.mark.parametrize("name", ROBUST)
@pytest.mark.parametrize("rho", [0.001, 0.01, 0.1])
@pytest.mark.parametrize("seed", range(3))
def test_a_robust_objective_is_the_worst_case_and_its_gradient_the_worst_weights(name, rho, seed):
    objective, divergence = ROBUST[name]
    value, gradient = value_and_gradient(objective, *problem(seed), rho)
    worst, weights = worst_case(*problem(seed), divergence, rho)
    assert value == pytest.approx(worst, abs=1e-6)
    assert gradient == pytest.approx(weights, abs=1e-4)


@pytest.mark.parametrize("name", ROBUST)
@pytest.mark.parametrize("rho", [0, 1e-12])
def test_without_a_ball_it_is_the_plain_mean(name, rho):
    losses, nominal = problem(0)
    value, gradient = value_and_gradient(ROBUST[name][0], losses, nominal, rho)
    assert value == pytest.approx(nominal @ losses, abs=1e-5)
    assert gradient == pytest.approx(nominal, abs=1e-5)


@pytest.mark.parametrize("name", ROBUST)
@pytest.mark.parametrize("count", [1, 4])
def test_equal_losses_have_a_finite_gradient(name, count):
    nominal = np.full(count, 1 / count)
    value, gradient = value_and_gradient(ROBUST[name][0], np.ones(count), nominal, 0.1)
    assert (value, gradient) == (pytest.approx(1), pytest.approx(nominal))


def test_in_a_wide_ball_kl_is_the_highest_loss_and_chi_square_a_bound():
    losses, nominal = problem(0)
    kl, chi2 = (value_and_gradient(each, losses, nominal, 50)[0] for each, _ in ROBUST.values())
    assert kl == pytest.approx(losses.max())
    assert chi2 > losses.max()


@pytest.mark.parametrize(
    ("length", "unlikely", "edges"),
    [
        (64, {}, [0, 64]),
        (64, {30: 0.05}, [0, 64]),
        (32, {15: 0.01}, [0, 16, 32]),
        (32, {14: 0.01, 16: 0.01}, [0, 32]),
        (64, {3: 0.001, 20: 0.02, 40: 0.04}, [0, 21, 41, 64]),
        (64, {20: 0.04, 40: 0.02}, [0, 41, 64]),
        (64, {20: 0.01, 25: 0.02}, [0, 21, 64]),
        (400, dict.fromkeys(range(400), 0.01), [*range(0, 113, 16), 400]),
        (1, {0: 0.01}, [0, 1]),
    ],
)
def test_the_span_rule(length, unlikely, edges):
    assert objectives.span_edges([unlikely.get(n, 0.9) for n in range(length)]) == edges


@given(st.lists(st.floats(0, 0.2), min_size=3, max_size=60))
def test_spans_cover_the_response_and_none_is_short(probabilities):
    edges = objectives.span_edges(probabilities, shortest=3)
    assert (edges[0], edges[-1]) == (0, len(probabilities))
    assert len(edges) <= 9
    assert all(end - start >= 3 for start, end in pairwise(edges))


def test_every_response_weighs_the_same_however_it_is_cut():
    losses = torch.tensor([[1.0, 3, 5, 7], [2, 4, 99, 99]])
    means, nominal = objectives.span_losses(losses, [[0, 1, 4], [0, 2]])
    assert (means.tolist(), nominal.tolist()) == ([1, 5, 3], [0.25, 0.25, 0.5])


def test_token_rewards_are_clipped_and_the_outcome_comes_last():
    reference, mask = torch.zeros(1, 4), torch.tensor([[True, True, True, False]])
    dpo = torch.tensor([[0.4, -9, 9, 9]])
    rewards = objectives.token_rewards(torch.ones(1), reference + 1, reference, dpo, mask)
    assert rewards[0].tolist() == pytest.approx([0.01, -0.06, 1.04, 0])


def test_advantages_match_their_definition_whatever_the_padding():
    rewards, values = [0.1, -0.2, 1.0], [0.5, 0.3, 0.8, 0]
    errors = [rewards[n] + values[n + 1] - values[n] for n in range(3)]
    expected = [sum(0.95**k * error for k, error in enumerate(errors[n:])) for n in range(3)]
    found = objectives.advantages(
        torch.tensor([[*rewards, 9]]),
        torch.tensor([[*values[:3], 9]]),
        torch.tensor([[True, True, True, False]]),
    )
    assert found[0].tolist() == pytest.approx([*expected, 0], abs=1e-6)


def test_the_clip_stops_only_the_moves_that_help():
    policy = torch.tensor([1.5, 1.5, 0.5, 0.5]).log()
    losses = objectives.clipped_losses(policy, torch.zeros(4), torch.tensor([1.0, -1, 1, -1]))
    assert losses.tolist() == pytest.approx([-1.2, 1.5, -0.5, 0.8])


def test_dpo_prefers_the_chosen():
    zero, one = torch.zeros(1), torch.ones(1)
    assert objectives.dpo_loss(zero, zero).item() == pytest.approx(math.log(2))
    assert objectives.dpo_loss(one, zero) < objectives.dpo_loss(zero, one)
