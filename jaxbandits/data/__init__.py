"""Environments from users' tables."""

from jaxbandits.data.arms import read_arms
from jaxbandits.data.log import read_log
from jaxbandits.data.rewards import read_rewards

__all__ = ["read_arms", "read_log", "read_rewards"]
