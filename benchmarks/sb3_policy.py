"""Steps per second of whole PPO training: SequencePolicy beside an extractor that re-encodes.

    python benchmarks/sb3_policy.py RUN

RUN is a run folder, which gives the environment and the model. Every side starts from its weights
and trains at a learning rate of 0, so all do the same work on episodes of the same lengths. (Random
weights would write to the length cap, which flatters a cache.) All use the native VecEnv.
"""

import argparse
import statistics
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import seqgym
from seqgym import sb3
from seqgym.models.layers import length_mask


class Reencoder(BaseFeaturesExtractor):
    """The same model, on each step's whole source and prefix. It skips padding, as ours does."""

    def __init__(self, observation_space, run):
        model = seqgym.load(run, device="cpu").model
        super().__init__(observation_space, model.width)
        self.model = model

    def forward(self, observations):
        self.model.eval()
        source_lengths = observations["source_length"][:, 0].long()
        lengths = observations["prefix_length"].long() + 1
        source = observations["source"][:, : source_lengths.max()].long()
        tokens = observations["prefix"][:, None, : lengths.max()].long()
        encoded = self.model.encode(source, source_lengths)
        hidden = self.model.states(encoded, tokens, length_mask(lengths, tokens.shape[-1]))
        return hidden[lengths[:, 0].cumsum(0) - 1]


def reencoding(run, venv, settings):
    keys = {"features_extractor_class": Reencoder, "features_extractor_kwargs": {"run": run}}
    keys |= {"net_arch": [], "ortho_init": False}
    model = PPO("MultiInputPolicy", venv, policy_kwargs=keys, **settings)
    with torch.no_grad():
        model.policy.action_net.weight.copy_(model.policy.features_extractor.model.embedding.weight)
        model.policy.action_net.bias.copy_(torch.tensor(~venv.env_method("action_masks")[0]) * -1e9)
    return model


def shuffled_steps(run, venv, settings):
    return PPO(sb3.SequencePolicy, venv, policy_kwargs={"init": run}, **settings)


def whole_episodes(run, venv, settings):
    return shuffled_steps(run, venv, settings | {"rollout_buffer_class": sb3.EpisodeBuffer})


SIDES = {
    "re-encoding extractor": reencoding,
    "SequencePolicy": shuffled_steps,
    "with EpisodeBuffer": whole_episodes,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    parser.add_argument("--n-envs", type=int, default=64)
    parser.add_argument("--n-steps", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--n-epochs", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    env_id, keywords = seqgym.load(args.run, device="cpu").environment
    chosen = {key: getattr(args, key) for key in ("n_steps", "batch_size", "n_epochs")}
    settings = chosen | {"learning_rate": 0.0, "gamma": 1.0, "seed": 0, "device": "cpu"}
    models = {
        name: make(args.run, sb3.make_vec_env(env_id, args.n_envs, **keywords), settings)
        for name, make in SIDES.items()
    }
    steps, rates = args.n_envs * args.n_steps, {name: [] for name in SIDES}
    for _ in range(1 + args.repeats):  # The first is a warm-up.
        for name, model in models.items():
            start = time.perf_counter()
            model.learn(steps, reset_num_timesteps=False)
            rates[name].append(steps / (time.perf_counter() - start))

    print(f"{env_id}, {args.n_envs} environments, {chosen}, threads: {torch.get_num_threads()}")
    medians = {name: statistics.median(values[1:]) for name, values in rates.items()}
    for name, (_, *values) in rates.items():
        length = statistics.fmean(episode["l"] for episode in models[name].ep_info_buffer)
        print(
            f"{name:22} {medians[name]:7,.0f} steps/s  ({min(values):,.0f} to {max(values):,.0f})"
            f"  ratio {medians[name] / medians['re-encoding extractor']:4.1f}"
            f"  episodes of {length:.1f} steps"
        )


if __name__ == "__main__":
    main()
