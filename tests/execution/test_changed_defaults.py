"""Stored work resumes only under the algorithm that produced it, where a policy's default has changed since."""

import json

import pytest

import jaxbandits as jb
from jaxbandits.execution.job import Job
from jaxbandits.execution.specification import differences, specification

BINARISED = jb.Thompson(family=jb.families.Bernoulli())
STORED_THOMPSON = {"type": "Thompson", "family": None, "alpha": None, "beta": None}


@pytest.mark.parametrize(
    ("policy", "stored_policy", "expected"),
    [
        (jb.Thompson(), STORED_THOMPSON, "policies"),
        (jb.TopTwo(), {"type": "TopTwo", "beta": 0.5, "sampler": STORED_THOMPSON}, "policies"),
        (jb.TopTwo(sampler=BINARISED), {"type": "TopTwo", "beta": 0.5, "sampler": STORED_THOMPSON}, ""),
        (jb.BayesUCB(), {"type": "BayesUCB", "c": 0.0, "scale": 1.0, "alpha": 1.0, "beta": 1.0}, ""),
    ],
    ids=["thompson", "top-two", "binarised top-two", "bayes-ucb"],
)
def test_stored_specifications_on_resampled_arms(policy, stored_policy, expected):
    current = specification(Job.of(jb.Resampled([[0, 0, 5], [1, 4]]), {"policy": policy}, horizon=10, runs=4))
    stored = json.dumps(json.loads(current) | {"policies": {"policy": stored_policy}})
    assert differences(current, stored) == expected
