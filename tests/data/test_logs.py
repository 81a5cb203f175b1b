import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits.data import sources
from jaxbandits.execution.job import Job
from jaxbandits.execution.specification import specification
from jaxbandits.experiments.experiment import read_experiment
from jaxbandits.numerics.keys import Stream


def read(text, **options):
    Path("log.csv").write_text(text, encoding="utf-8")
    return jb.read_log("log.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "user,page,bought\n1,old,0\n2,new,1\n3,new,0\n4,old,0\n",
        "Export\n\nPage;Bought\nold ;FALSE\n# a note\nnew;TRUE\nPage;Bought\n\nnew;no\nTotal;1\n",
        "date,variant,clicks,impressions\nMon,old,0,10\nMon,new,1,10\nTue,new,19,30\nTue,no\xa0views,0,0\n",
        "arm,wins,losses\nnew,1,9\nnew,19,11\nold,0,1\n",
        "policy,instance,run,round,slot,arm,reward\nUCB1,0,0,0,0,new,1.0\nUCB1,0,0,1,0,old,0.0\nUCB1,0,0,2,0,new,0.0\n",
    ],
)
def test_a_log_of_successes_gives_bernoulli_arms(text):
    arms = read(text)
    assert (type(arms), arms.names, arms.means.tolist()) == (jb.Bernoulli, ("new", "old"), [0.5, 0])


def split_lines(text):
    return text.replace(" / ", "\n") + "\n"


DEVICES = "Device,Status,Impressions,Clicks / Desktop,Enabled,200,20 / Mobile,Enabled,200,10"
CAMPAIGNS = (
    "Status,Campaign,Impressions,Clicks / Enabled,Spring,900,90 / Enabled,Autumn,800,40 / "
    "Total: Campaigns, --,1700,130 / Total: Account,,1700,130"
)
DAYS = "Day,Ad,{},Clicks / 1,red,900,45 / 1,blue,100,20 / 2,red,800,40 / 2,blue,200,40"
COUNTS = "variant,converted,count / A,0,970 / A,1,30 / B,0,955 / B,1,45"


@pytest.mark.parametrize(
    ("text", "options", "means"),
    [
        (f"{DEVICES} / Desktop,Total: Account,900,25 / Mobile,Total: Account,300,30", {"arm": "Device"}, [0.1, 0.05]),
        (f"{DEVICES} / Mobile,Total,400,30", {"arm": "Device"}, [0.1, 0.05]),
        (CAMPAIGNS, {"arm": "Campaign"}, [0.05, 0.1]),
        (CAMPAIGNS, {"arm": "Campaign", "missing": "skip"}, [0.05, 0.1]),
        ("day,ad,impressions,clicks / 1,red,1,2 / 2,red,99,3 / 1,blue,100,2", {}, [0.02, 0.05]),
        ('ad,clicks,impressions,cost / red,"1,250","20,400",16.75', {}, [1250 / 20400]),
        ("ad,clicks,impressions,ctr / a,5,100,0.05 / a,9,100,0.09 / b,2,100,0.02", {}, [0.07, 0.02]),
        ("page,bought,age / a,0,31 / a,0,45 / a,1,28 / a,1,60 / b,0,33", {}, [0.5, 0]),
        ("ad;clicks;impressions / red;1.250;20.400", {}, [1250 / 20400]),
        (
            "ad,conversions,clicks / a,12.50,500 / b,3.00,100",
            {"reward": "conversions", "trials": "clicks"},
            [0.025, 0.03],
        ),
        ("ad,impressions,clicks / ,1800,105 / red,900,45 / red,800,40 / blue,100,20", {}, [0.2, 0.05]),
        ("arm,reward / a,1 / a,1 / b,1 / b,0 / ,3", {}, [1, 0.5]),
        ("arm,reward,w / a,1,3 / a,0, / a,0,1", {"weight": "w", "missing": "skip"}, [0.75]),
        ("arm,outcome / a,won / a, / a,lost", {"outcomes": {"won": 1, "lost": 0}, "missing": "skip"}, [0.5]),
        ("page,bought,propensity / a,0,0.8 / a,1,0.8 / b,1,0.2", {}, [0.5, 1]),
    ],
)
def test_an_export_reads_without_a_question(text, options, means):
    assert read(split_lines(text), **options).means.tolist() == pytest.approx(means)


def test_read_arms_finds_the_same_totals():
    Path("log.csv").write_text(split_lines(CAMPAIGNS))
    arms = jb.read_arms("log.csv")
    assert (arms.names, arms.means.tolist()) == (("Spring", "Autumn"), [0.1, 0.05])


@pytest.mark.parametrize("header", ["propensity", "p_shown", "Gewicht"])
@pytest.mark.parametrize("row_count", [2000, 50_000])
def test_propensities_that_reverse_the_winner_are_found_by_their_values(header, row_count):
    """Keen users buy more and mostly see "a", though "b" is better for everyone."""
    generator = np.random.default_rng(0)
    is_keen = generator.random(row_count) < 0.5
    chance = np.where(is_keen, 0.9, 0.1)
    shows_a = generator.random(row_count) < chance
    bought = generator.random(row_count) < np.where(is_keen, 0.6, 0.1) + np.where(shows_a, 0, 0.2)
    log = pd.DataFrame(
        {"arm": np.where(shows_a, "a", "b"), "bought": bought, header: np.where(shows_a, chance, 1 - chance)}
    )
    log.sort_values("arm").to_csv("log.csv")
    with pytest.raises(ValueError, match=f"propensity='{header}'.*propensity=False"):
        jb.read_log("log.csv")
    assert np.diff(jb.read_log("log.csv", propensity=False).means) < 0
    np.testing.assert_allclose(jb.read_log("log.csv", propensity=header).means, [0.35, 0.55], atol=4 / row_count**0.5)


@pytest.mark.parametrize("form", ["saved index", "row identifiers", "rare clicks"])
def test_trials_are_found_in_a_daily_export_that_resembles_a_log_of_events(form):
    generator = np.random.default_rng(0)
    trials = generator.poisson(np.tile([100, 1000], 200))
    clicks = generator.binomial(trials, np.tile([0.2, 0.05], 200))
    log = pd.DataFrame({"ad": ["blue", "red"] * 200, "Impr.": trials, "clicks": clicks})
    if form == "row identifiers":
        log["key"] = [f"row {i}" for i in log.index]
    if form == "rare clicks":
        log["clicks"] = generator.binomial(1, trials / 2000)
    log.to_csv("log.csv", index=form == "saved index")
    with pytest.raises(ValueError, match=r"trials='Impr\.'"):
        jb.read_log("log.csv")
    sums = log.groupby("ad")[["clicks", "Impr."]].sum()
    np.testing.assert_allclose(jb.read_log("log.csv", trials="Impr.").means, sums["clicks"] / sums["Impr."])


def test_inverse_propensities_and_chances_of_treatment_are_found_by_their_values():
    """Each row is a user. Of 100 keen users, 90 see "a", and of 100 others, 10."""
    cells = [("a", 0.9, 54, 36), ("b", 0.9, 8, 2), ("a", 0.1, 1, 9), ("b", 0.1, 27, 63)]
    rows = [(arm, x, p) for arm, p, buyers, others in cells for x in [1] * buyers + [0] * others]
    log = pd.DataFrame(rows, columns=["arm", "bought", "x"]).rename_axis("user_id")
    with pytest.raises(ValueError, match="replace it by 1 - p"):
        jb.read_log(log)
    log["x"] = 1 / log["x"].where(log["arm"] == "a", 1 - log["x"])
    with pytest.raises(ValueError, match="weight='x'"):
        jb.read_log(log)
    np.testing.assert_allclose(jb.read_log(log, weight="x").means, [0.35, 0.55])


def test_rows_of_events_with_counts_ask_for_the_weight():
    text = split_lines("group,outcome,count / a,view,100 / a,click,7 / b,view,50 / b,click,5")
    outcomes = {"view": (0, 1), "click": (1, 0)}
    with pytest.raises(ValueError, match="weight='count'"):
        read(text, outcomes=outcomes)
    assert read(text, outcomes=outcomes, weight="count").means.tolist() == [0.07, 0.1]


def test_a_long_log_of_events_asks_nothing_about_its_other_columns():
    generator, size = np.random.default_rng(0), 30_000
    log = pd.DataFrame(
        {
            "Kunde": [f"k{i}" for i in range(size)],
            "age": generator.integers(18, 90, size),
            "score": generator.uniform(0.01, 0.2, size),
            "plan": generator.choice(["All", "Average"], size),
            "page": generator.choice(["a", "b"], size),
            "stars": generator.integers(1, 6, size),
        }
    )
    np.testing.assert_allclose(jb.read_log(log, reward="stars").means, log.groupby("page")["stars"].mean())


def test_an_arm_is_one_however_its_label_was_saved():
    assert read("arm,reward\n1,1\n1.0,0\na b,1\na\xa0b,0\n").names == ("1", "a b")


def test_a_long_log_agrees_with_groupby(monkeypatch):
    monkeypatch.setattr(sources, "_CHUNK_CELLS", 500)
    random = np.random.default_rng(0)
    log = pd.DataFrame({"shown": random.integers(12, size=1000), "paid": random.exponential(900, 1000).round(2)})
    log.to_csv("log.csv", sep=";", decimal=",")
    expected = log.groupby("shown")["paid"].mean()
    found = [
        jb.read_log("log.csv", arm="shown", reward="paid"),
        jb.read_log(log[::-1], arm="shown", reward="paid"),
        jb.read_log(log.set_index("shown")["paid"]),
    ]
    for arms in found:
        assert arms.names == tuple(map(str, expected.index))
        np.testing.assert_allclose(arms.means, expected, rtol=1e-12)
        np.testing.assert_array_equal(arms.samples, found[0].samples)


@pytest.mark.parametrize(
    ("text", "question", "answer", "means"),
    [
        ("page,item,revenue\na,x,$1.50\nb,x,$2\n", "name one with arm=", {"arm": "page"}, [1.5, 2]),
        ("page,clicked,bought\na,1,0\n", "name one with reward=", {"reward": "bought"}, [0]),
        ("x,y\na,1\n", "arm= and reward=", {"arm": "x", "reward": "y"}, [1]),
        ("arm,reward\na,\na,5\n", "Line 2 has nothing.*missing=0", {"missing": 0}, [2.5]),
        ("arm,reward\na,3\n,5\na,1\n", 'Line 3.*no arm.*missing="skip"', {"missing": "skip"}, [2]),
        ("arm;reward\na;1.200\n", "decimal=", {"decimal": ","}, [1200]),
        ("arm,bought,visits\na,1,10\na,0,30\n", "trials='visits'", {"trials": "visits"}, [0.025]),
        ("arm,bought,visits\na,1,10\na,0,30\n", "trials=False", {"trials": False}, [0.5]),
        *(
            (split_lines(DAYS.format(name)), f"trials='{name}'", {"trials": name}, [0.2, 0.05])
            for name in ("Impr.", "exposures", "sent", "# of Impressions")
        ),
        ('ad,clicks,Impr.\na,50,"1,000"\n', "trials='Impr.'", {"trials": "Impr."}, [0.05]),
        (split_lines(COUNTS), "weight='count'", {"weight": "count"}, [0.03, 0.045]),
        ("ad,success,n\na,no,90\na,yes,10\nb,no,80\nb,yes,20\n", "weight='n'", {"weight": "n"}, [0.1, 0.2]),
        ("ad,clicks,ignored\na,5,95\nb,60,40\n", "failures='ignored'", {"failures": "ignored"}, [0.05, 0.6]),
        ("n,ad,clicks\n1,a,0\n2,b,2\n3,a,1\n", "'n' may only number the rows", {"trials": False}, [0.5, 2]),
        ("ad,clicks,views\na, --,90\na,5,10\n", "missing=0", {"missing": 0}, [0.05]),
        ("arm,reward,n\na,2.5,3\na,6.5,1\n", "weight='n'", {"weight": "n"}, [3.5]),
        ("arm,reward,weight\na,0,1.5\na,1,1\na,0,1.5\n", "weight='weight'", {"weight": "weight"}, [0.25]),
        ("ad,clicks,views\na,,90\na,5,10\n", "missing=0 counts it as 0.*with any trials", {"missing": 0}, [0.05]),
        ("arm,outcome\na,died\na,Improved\n", "outcomes=", {"outcomes": {"died": 0, "improved": 1}}, [0.5]),
        (
            "user,group,outcome\n1,old,view\n1,old,click\n2,new,view\n",
            r'outcomes=\{"view": \(0, 1\), "click": \(1, 0\)',
            {"outcomes": {"view": (0, 1), "click": (1, 0)}},
            [0, 1],
        ),
        ("plan,arm,reward\nTotal,a,3\nBasic,a,5\n", "Line 2.*every_row=True", {"every_row": True}, [4]),
        ("arm,reward\nall,3\nsome,5\n", "every_row=True", {"every_row": True}, [3, 5]),
    ],
)
def test_a_question_about_a_log_names_the_argument_that_settles_it(text, question, answer, means):
    with pytest.raises(ValueError, match=question):
        read(text)
    assert read(text, **answer).means.tolist() == means


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,$1\na,€2\n", "one currency"),
        ("a,1,5\n", "Line 2 has more cells"),
        ("a,1e999\n", "finite"),
        ("a,10\nb,20\na,5\nb,7\nGesamt,42\n", "Line 6.*is the sum"),
        ("a,10\na,20\na Total,30\nb,7\n", "Line 4.*summary row"),
    ],
)
def test_a_faulty_log_is_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        read("arm,reward\n" + rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "x"}, "Line 3.*negative weight"),
        ({"propensity": "clicks", "trials": False}, "Line 2.*propensity outside"),
        ({"weight": "y"}, "with {'weight': 'y'}"),
        ({"reward": "clicks", "trials": "reward"}, "'a' has more successes than trials"),
        ({"trials": "x", "failures": "clicks"}, "not both trials and failures"),
        ({"arm": "x", "reward": "x"}, "a different column"),
        ({"outcomes": {1: 5}}, "Line 3.*give each word its reward"),
    ],
)
def test_faulty_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        read("arm,reward,x,clicks\na,1,2,5\na,0,-1,5\n", **options)


def test_an_experiment_file_reads_a_log():
    Path("visits.csv").write_text("shown,paid\na,0\nb,7\na,4\n")
    Path("x.toml").write_text(
        'horizon = 9\n[[environments]]\nlog = "visits.csv"\narm = "shown"\nreward = "paid"\n'
        '[[policies]]\ntype = "UCB1"\n'
    )
    (case,) = read_experiment(Path("x.toml")).cases
    assert (case.name, case.job.plan.environment.means.tolist()) == ("visits", [2, 7])


def test_a_pull_pays_each_of_its_arms_rows_equally_often():
    arms = jax.tree.map(jnp.asarray, jb.Resampled([[9, 8], [5, 0, 0, 2, 3], [7]]))
    words = np.random.default_rng(0).integers(2**32, size=(2, 50_000), dtype=np.uint32)
    paid = jax.jit(lambda stream: arms.draw(stream, jnp.ones(50_000, int)))(Stream(*words))
    values, counts = np.unique(paid, return_counts=True)
    assert values.tolist() == [0, 2, 3, 5]
    assert stats.chisquare(counts, [20_000, 10_000, 10_000, 10_000]).pvalue > 0.01


@pytest.mark.slow
@pytest.mark.exhaustive
def test_resampling_is_finite_support_in_law():
    resampled = jb.Resampled([[0, 0, 10, 4], [4, 10]])
    finite = jb.FiniteSupport([0, 4, 10], [[0.5, 0.25, 0.25], [0, 0.5, 0.5]])
    np.testing.assert_allclose(jb.bounds.draw_rates(resampled), jb.bounds.draw_rates(finite), rtol=1e-9)
    regrets = [
        jb.simulate(arms, jb.UCB1(), horizon=100, runs=2000, seed=seed)["regret"].values[0, 0, :, -1]
        for seed, arms in enumerate((resampled, finite))
    ]
    assert stats.ttest_ind(*regrets).pvalue > 0.01


def test_rewards_far_from_zero_give_the_same_regret():
    def arms(offset):
        return jb.Resampled([np.add([0, 0, 10, 4], offset), np.add([4, 10], offset)])

    near, far = (jb.simulate(arms(offset), jb.UCB1(), horizon=100, runs=2000)["regret"] for offset in (0, 1e9))
    np.testing.assert_allclose(far, near, rtol=1e-5)
    np.testing.assert_allclose(jb.bounds.draw_rates(arms(1e9)), jb.bounds.draw_rates(arms(0)), rtol=1e-6)


def test_the_samples_are_shared_by_the_runs_and_saved_as_a_digest():

    def job(samples):
        return Job.of(jb.Resampled(samples), jb.UCB1(), horizon=10, runs=64)

    samples = np.arange(20_000.0).reshape(2, -1)
    first = job(samples)
    lanes = next(first.tiles()).lanes(first.plan, first.stream)
    assert sum(np.size(leaf) for leaf in jax.tree.leaves(lanes)) < 2 * samples.size
    assert len(json.dumps(json.loads(specification(first))["environment"])) < 1000
    # The same means and range, from other samples.
    samples[0, 5:7] += (0.25, -0.25)
    assert specification(job(samples)) != specification(first)
