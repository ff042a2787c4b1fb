"""From a model that SB3 has trained to a run folder."""

import os
import warnings
from importlib.metadata import version
from numbers import Real
from pathlib import Path
from typing import Any, cast

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.core.errors import UsageError
from seqgym.core.plugins import is_same_part
from seqgym.core.settings import build
from seqgym.core.storage import writing_to
from seqgym.data.pretrained import keywords_of
from seqgym.envs.config import all_keywords, parse_keywords
from seqgym.huggingface import is_pretrained
from seqgym.runs import folder as files
from seqgym.runs.run import Run
from seqgym.runs.tensors import snapshot
from seqgym.sb3.origins import Origin, tokenizers_of
from seqgym.sb3.policies import SequencePolicy, SequenceQPolicy
from seqgym.sb3.vec_env import environment_of, wrapped_in
from seqgym.training.display import Display
from seqgym.training.runner import Runner
from seqgym.training.setup import TrainingSetup

_RECORDED = (
    *("n_envs", "n_steps", "batch_size", "n_epochs", "learning_rate", "gamma", "gae_lambda"),
    *("ent_coef", "vf_coef", "max_grad_norm", "target_kl", "buffer_size", "gradient_steps"),
)


def export(
    model: BaseAlgorithm,
    out: str | os.PathLike,
    eval_examples: int | None = None,
    init: str | os.PathLike | None = None,
) -> Run:
    """Write the policy as it is now to a new run folder, with its validation and test scores.

    `init` says where the run that it started from is, if that has moved.
    """
    policy = getattr(model, "policy", None)
    if not isinstance(policy, SequencePolicy | SequenceQPolicy) or not policy.reader.origin:
        raise UsageError(
            "export takes a model, such as PPO(...), whose policy is SequencePolicy or "
            "SequenceQPolicy. The others have layers that a run folder has no place for."
        )
    folder = Path(out).expanduser()
    files.check_free(folder, called="folder")
    env_id, keywords = environment_of(model.get_env())
    wrapper = wrapped_in(cast(VecEnv, model.get_env()))
    keywords = all_keywords(*parse_keywords(keywords))  # Or init's would fill the gaps.
    if not is_pretrained(keywords["tokenizer"]):
        del keywords["prompt"]
    keywords |= keywords_of(*tokenizers_of(model.observation_space))
    if (split := keywords.pop("split")) != "train":
        warnings.warn(
            f"The model's environment plays the split {split}. If it was trained there, the scores "
            "of this run are not held out.",
            stacklevel=2,
        )
    options = _start(policy.reader.origin, init) | {
        "env": wrapper or env_id,
        "env_options": keywords,
        "metric": keywords["metric"],
        "eval_examples": eval_examples,
        "seed": model.seed or 0,
        "device": str(model.device),
    }
    config = resolve(build(TrainOptions, options, "export"))
    task = config.mdp.task
    if (task.source_tokenizer, task.target_tokenizer) != tokenizers_of(model.observation_space):
        raise UsageError("The tokenizers of the model's environment are not those of its policy.")
    warm, own = config.architecture, policy.reader.origin.architecture
    if warm.keys != own.keys or not is_same_part(warm.name, own.name, own.code):
        raise UsageError(f"The policy did not start from {init}, whose model is another.")
    setup = TrainingSetup(config)
    agent = {"name": type(model).__name__, "timesteps": model.num_timesteps, "split": split}
    agent |= {key: value for key in _RECORDED if isinstance(value := vars(model).get(key), Real)}
    setup.record["agent"] = agent
    setup.record["versions"]["stable-baselines3"] = version("stable-baselines3")
    display = Display(config, setup.validate, quiet=True)
    with (
        files.claim(folder, "", setup.record, False),
        writing_to(folder, "Export to another folder."),
    ):
        Runner(setup, folder, display).adopt(snapshot(policy.reader.model), model._n_updates)
    return Run(
        folder, "final", str(model.device), config.architecture.own, wrapper, keywords.get("game")
    )


def _start(origin: Origin, init: str | os.PathLike | None) -> dict[str, Any]:
    """The options of a run whose warm start is what the policy started from."""
    architecture = origin.architecture
    keys = {key: value for key, value in architecture.keys.items() if value is not None}
    model = {"name": architecture.own or architecture.name, **keys}
    if init is None and not origin.run:
        return {"model": model, "warm_start_updates": 0}
    if init is None and origin.run and not origin.run.exists():
        raise UsageError(
            f"The policy started from {origin.run}, which is its warm start and is not there. "
            "Say where it is now, with init=."
        )
    return {
        "init": init or origin.run,
        "weights": origin.weights,
        "model": architecture.own and model,
    }
