"""Save a tuning's progress, so that the same call resumes it."""

import json
import time
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandits.execution.checkpoint import SECONDS_BETWEEN_SAVES
from jaxbandits.execution.job import Job
from jaxbandits.execution.specification import differences, specification, unlabelled
from jaxbandits.files import atomically
from jaxbandits.tuning.descent import Descent, State
from jaxbandits.tuning.schedule import Setting, Step

FORMAT_VERSION = 1


class Position(NamedTuple):
    """All that the remaining steps depend on."""

    state: State
    setting: Setting
    history: Step


def _behaviour(descent: Descent) -> list[float]:
    """An optimiser is a pair of closures, so it is known by what it does with some gradients."""
    point = jnp.ones(len(descent.problems.parameters.start))

    def update(state: Any, gradient: jax.Array) -> tuple[Any, Any]:
        with jax.numpy_dtype_promotion("standard"):
            change, state = descent.optimizer.update(gradient * point, state, point)
        return state, jnp.asarray(change)[0]

    gradients = jnp.cos(jnp.arange(100.0))
    return np.asarray(jax.lax.scan(update, descent.optimizer.init(point), gradients)[1]).tolist()


class Checkpoint:
    """One `.npz` file in a folder: a header in JSON, the optimiser's state and the steps so far."""

    def __init__(self, folder: Path, descent: Descent, options: dict[str, Any]) -> None:
        self.path, self._saved_at = folder / "tuning.npz", time.monotonic()
        jobs = [
            Job.of_plan(x.plan, x.parameters.policy.unpack(), options["seed"], "scan", "runs", "auto", few_times=True)
            for x in descent.problems.each
        ]
        self.identity = {
            "problems": list(map(specification, jobs)),
            "options": json.loads(json.dumps(options, default=float)),
            "optimizer": _behaviour(descent),
        }

    def _differences(self, theirs: dict[str, Any]) -> list[str]:
        ours = self.identity
        changed = [name for name, value in ours["options"].items() if value != theirs["options"].get(name)]
        if len(ours["problems"]) != len(theirs["problems"]):
            return [*changed, "the number of environments or horizons"]
        changed += filter(
            None, map(differences, map(unlabelled, ours["problems"]), map(unlabelled, theirs["problems"]))
        )
        same_optimizer = np.allclose(ours["optimizer"], theirs["optimizer"], rtol=1e-4, atol=1e-9)
        return list(dict.fromkeys(changed if same_optimizer else [*changed, "optimizer"]))

    def load(self, like: State) -> Position | None:
        """Where an earlier call got to, if there was one."""
        if not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file, np.load(file) as stored:
                arrays = dict(stored)
            header = json.loads(str(arrays["header"]))
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
            raise ValueError(f"{self.path} is not a whole checkpoint of a tuning; delete it to start again.") from None
        if header["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{self.path} has format {header['format_version']}; upgrade jaxbandits.")
        if changed := self._differences(header):
            raise FileExistsError(
                f"{self.path} holds another tuning, which differs in: {', '.join(changed)}. Name another folder."
            )
        structure = jax.tree.structure(like)
        state = structure.unflatten([arrays[f"arr_{number}"] for number in range(structure.num_leaves)])
        return Position(state, Setting(**header["setting"]), Step(*(arrays[name] for name in Step._fields)))

    def save(self, position: Position, *, now: bool = False) -> None:
        if not now and time.monotonic() - self._saved_at < SECONDS_BETWEEN_SAVES:
            return
        header = {"format_version": FORMAT_VERSION, "setting": position.setting._asdict(), **self.identity}
        with atomically(self.path) as scratch, scratch.open("wb") as file:
            np.savez(file, *jax.tree.leaves(position.state), header=json.dumps(header), **position.history._asdict())
        self._saved_at = time.monotonic()
