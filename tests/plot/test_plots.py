import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import SIMULATION_1
from matplotlib.colors import rgb_to_hsv, to_rgb
from scipy import stats

import jaxbandits as jb
from jaxbandits.experiments import reports
from jaxbandits.plot import style

LABELS = ["_hidden", r"$\bad{$ 5", *(f"policy_{number}" for number in range(10))]


@pytest.fixture(scope="module")
def result():
    policies = {label: jb.KLCUCB(c=number % 4, scale=1 + number // 4) for number, label in enumerate(LABELS)}
    return jb.simulate(jb.Bernoulli(SIMULATION_1), policies, horizon=300, runs=16, choose=2, pull=1)


@pytest.mark.slow
def test_regret_shows_means_bands_and_bounds(result):
    given = plt.subplots()[1]
    ax = jb.plot.regret(result, given, bounds=(0, 3))
    assert ax is given
    runs = result.regret.values[0, 0]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), runs.mean(0))
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(stats.ttest_1samp(runs[:, -1], 0).confidence_interval().high)
    assert ax.lines[-2].get_ydata()[-1] == pytest.approx(12.9959 * np.log(300), rel=1e-5)
    quantiles = jb.plot.regret(result.sel(policy="_hidden"), band=(0.1, 0.9))
    assert quantiles.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(np.quantile(runs[:, -1], 0.9))
    assert "10% to 90%" in quantiles.get_legend().get_title().get_text()


@pytest.mark.parametrize(
    "draw", [jb.plot.regret, jb.plot.optimal_share, lambda x: jb.plot.draws(x, [3, 4], lower_bound=True)]
)
def test_twelve_policies_differ_without_colour_and_keep_their_labels(result, draw):
    ax = draw(result)
    ax.figure.canvas.draw()
    assert len({(line.get_linestyle(), line.get_marker()) for line in ax.lines[:12]}) == 12
    assert [text.get_text().replace(r"\$", "$") for text in ax.get_legend().get_texts()][:12] == LABELS


@pytest.mark.slow
@pytest.mark.exhaustive
def test_draws_and_shares(result):
    one = result.isel(policy=0, instance=0)
    np.testing.assert_allclose(jb.plot.draws(one, 0, missed=True).lines[0].get_ydata(), one.time / 2 - one.pulls[:, 0])
    assert len(jb.plot.draws(one).lines) == 5
    shares = jb.plot.optimal_share(
        jb.simulate(jb.Bernoulli(SIMULATION_1), [jb.Oracle(), jb.Uniform()], horizon=3000, choose=2)
    )
    np.testing.assert_allclose(shares.lines[0].get_ydata(), 1)
    assert shares.lines[1].get_ydata()[-1] == pytest.approx(0.6, abs=0.01)


def test_sweeps(result):
    means = result.regret.values[:, 0, :, -1].mean(1).reshape(3, 4)
    lines = jb.plot.against(result, "c").lines
    assert [line.get_label() for line in lines] == [f"KLCUCB, scale={scale}" for scale in (1, 2, 3)]
    np.testing.assert_allclose([line.get_ydata() for line in lines], means)
    np.testing.assert_allclose(jb.plot.heatmap(result, "c", "scale").collections[0].get_array(), means)
    ax = jb.plot.distribution(result)
    ax.figure.canvas.draw()
    assert len(ax.patches) == 12
    with pytest.raises(ValueError, match="give one of"):
        jb.plot.against(result, "eta")


@pytest.mark.slow
def test_against_gaps_and_arms_with_statistics_only():
    results = [
        jb.simulate(jb.hard_instances(k, 400, [1, 2]), jb.Uniform(), horizon=400, keep="statistics") for k in (4, 16)
    ]
    by_gap = jb.plot.against(results[0], "gap").lines[0]
    np.testing.assert_allclose(by_gap.get_xydata(), [[0.1, 30], [0.2, 60]], rtol=0.02)
    assert jb.plot.against(results, "arms").lines[0].get_xdata().tolist() == [4, 16]
    assert jb.plot.regret(results[0].sel(instance=1), bounds=[0]).lines[0].get_ydata()[-1] == pytest.approx(
        60, rel=0.02
    )


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def assert_legend_fits(ax):
    ax.figure.canvas.draw()
    box = ax.get_legend().get_window_extent()
    assert ax.figure.bbox.contains(*box.min)
    assert ax.figure.bbox.contains(*box.max)
    assert ax.get_position().height > 0.7
    assert ax.get_position().width > 0.4


def test_a_far_bound_leaves_the_axis_to_the_curves_and_says_its_height(result):
    ax = jb.plot.regret(result.isel(policy=0))
    limits = ax.get_ylim()
    jb.plot.bound(lambda t: 21_437 * t / t.max(), "far", ax)
    assert ax.get_ylim() == limits
    assert legend_of(ax)[-1] == "far\n(off the scale, up to 21,400)"

    jb.plot.bound(lambda t: 2 * limits[1] * t / t.max(), "near", ax)
    assert 2 * limits[1] < ax.get_ylim()[1] < 3 * limits[1]
    ax.set_yscale("log")
    jb.plot.bound(lambda t: 21_437 * t / t.max(), "far, with room", ax)
    assert ax.get_ylim()[1] > 21_437
    assert legend_of(ax)[-2:] == ["near", "far, with room"]


def test_bounds_say_that_they_are_asymptotic_and_keep_to_what_they_bound(result):
    one = result.isel(policy=0)
    for ax in (jb.plot.regret(one, bounds=[0]), jb.plot.draws(one, 4, lower_bound=True)):
        assert legend_of(ax)[-1].startswith("asymptotic lower bound")
    assert legend_of(jb.plot.draws(one, 0, lower_bound=True)) == LABELS[:1]
    with pytest.raises(ValueError, match="not on reward"):
        jb.plot.regret(one.assign(reward=one.regret), kind="reward", bounds=[0])


def test_of_eighty_arms_the_most_pulled_are_named(result):
    weights = np.random.default_rng(0).permutation(80)
    many = result.isel(policy=0, arm=[0] * 80).assign_coords(arm=np.arange(80))
    ax = jb.plot.draws(many.assign(pulls=many.pulls * weights))
    assert legend_of(ax) == [*(f"arm {arm}" for arm in np.flatnonzero(weights >= 73)), "73 others, which end lower"]
    assert np.isfinite(ax.lines[-1].get_ydata()).sum() == 73 * result.sizes["time"]
    assert_legend_fits(ax)


def test_of_many_policies_the_best_are_named_and_the_bound_stays_listed(result):
    many = result.isel(policy=[0] * 30).assign_coords(policy=[f"p{number}" for number in range(30)])
    many["regret"] = many.regret * np.linspace(1, 2, 30)[:, None, None, None]
    ax = jb.plot.regret(many, bounds=[0])
    assert legend_of(ax)[:8] == [*many.policy.values[:7], "23 others, which end higher"]
    assert legend_of(ax)[8].startswith("asymptotic")
    many["profit"] = many.regret
    assert legend_of(jb.plot.regret(many, kind="profit", better="higher"))[:7] == list(many.policy.values[-7:])
    assert legend_of(jb.plot.regret(many, kind="profit")) == ["p0", "p4", "p9", "p14", "p19", "p24", "p29", "23 others"]


def test_long_labels_leave_room_for_the_axes(result):
    labels = [f"Delayed(Discounted(KLCUCB(c={c}, scale=0.25), gamma=0.999), delay=100)" for c in range(9)]
    assert_legend_fits(jb.plot.regret(result.isel(policy=range(9)).assign_coords(policy=labels)))


def test_shares_are_of_the_pulls_that_were_made(result):
    fewer = result.assign(pulls=result.pulls / 3)
    expected, found = (jb.plot.optimal_share(x).lines[0].get_ydata() for x in (result, fewer))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_minimax_figures_ticks_do_not_collide(result):
    labels = ["UCB1", "MOSS", "EXP3", "INF", "INF without floor"]
    case = result.isel(policy=range(5)).assign_coords(policy=labels)
    cases = {"rounds-300": case, "rounds-3000": case.assign_attrs(horizon=3000), "arms-5": case}
    figure = reports.minimax(cases)["table-1"]
    figure.draw_without_rendering()
    assert [tick.get_text() for tick in figure.axes[0].get_xticklabels(which="both")] == ["300", "3,000"]


def test_no_two_colours_are_both_blue():
    colours = [rgb_to_hsv(to_rgb(style.line(number)["color"])) for number in range(7)]
    assert sum(0.5 < hue < 0.72 for hue, _, _ in colours) == 1
