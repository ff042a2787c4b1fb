"""Steps per second of the native vector environment, beside a bare loop over sacrebleu.

    python benchmarks/vector_env.py

Both sides play the same outputs on Multi30k and pay `delta` BLEU. An output is its reference with
a fifth of the tokens replaced at random, since a policy's outputs match in part and end in time,
and uniformly random ones do neither. Resets are timed; choosing the actions is not.
"""

import argparse
import platform
import statistics
import time
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np
import sacrebleu
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

import seqgym  # noqa: F401

NOISE = 0.2


@dataclass
class Script:
    """The actions of a recorded run, and its finished episodes as (index, tokens, rewards)."""

    actions: list = field(default_factory=list)
    episodes: list = field(default_factory=list)
    transitions: int = 0


def record(envs, steps):
    task, random = envs.unwrapped.task, np.random.default_rng(0)
    tokenizer, examples = task.target_tokenizer, task.split("train")
    script = Script()

    def plan(index):
        tokens = np.array(tokenizer.encode(examples[index].references[0]))
        noise = random.integers(tokenizer.unknown_id + 1, len(tokenizer), len(tokens))
        tokens = np.where(random.random(len(tokens)) < NOISE, noise, tokens)
        return index, [*tokens.tolist(), tokenizer.eos_id], []

    _, info = envs.reset(seed=0)
    rows = [plan(index) for index in info["index"]]
    for _ in range(steps):
        script.actions.append(np.array([row[1][len(row[2])] if row else 0 for row in rows]))
        _, rewards, ended, _, info = envs.step(script.actions[-1])
        for place, row in enumerate(rows):
            if row is None:  # The reset step of next-step autoreset, which is no transition.
                rows[place] = plan(info["index"][place])
                continue
            row[2].append(rewards[place])
            script.transitions += 1
            if ended[place]:
                script.episodes.append(row)
                rows[place] = None
    return script


def time_ours(envs, script):
    start = time.perf_counter()
    envs.reset(seed=0)
    for actions in script.actions:
        envs.step(actions)
    return script.transitions / (time.perf_counter() - start)


def time_bare_loop(task, episodes):
    """Also checks that both sides paid the same."""
    for tokenizer in (Tokenizer13a, TokenizerRegexp):  # Or it would remember the last repeat.
        tokenizer.__call__.cache_clear()
    bleu, examples = sacrebleu.BLEU(effective_order=True), task.split("train")
    decode, paid = task.target_tokenizer.decode, []
    start = time.perf_counter()
    for index, tokens, _ in episodes:
        before = 0.0
        for length in range(1, len(tokens) + 1):
            score = bleu.sentence_score(decode(tokens[:length]), examples[index].references).score
            paid.append((score - before) / 100)
            before = score
    seconds = time.perf_counter() - start
    ours = [reward for _, _, rewards in episodes for reward in rewards]
    np.testing.assert_allclose(ours, paid, rtol=0, atol=1e-9)
    return len(paid) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--env", default="seqgym/Multi30kDeEn-v0")
    parser.add_argument("--num-envs", type=int, default=256)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()

    envs = gym.make_vec(args.env, num_envs=args.num_envs, reward="delta")
    script = record(envs, args.steps)
    sample = script.episodes[:: max(1, len(script.episodes) // 500)]
    rates = {"vector environment": [], "bare sacrebleu loop": []}
    for _ in range(args.repeats):
        rates["vector environment"].append(time_ours(envs, script))
        rates["bare sacrebleu loop"].append(time_bare_loop(envs.unwrapped.task, sample))

    print(f"{args.env}, {args.num_envs} episodes, Python {platform.python_version()}")
    for name, values in rates.items():
        spread = f"{min(values):,.0f} to {max(values):,.0f}"
        print(f"{name:20} {statistics.median(values):12,.0f} steps/s  ({spread})")
    ours, bare = map(statistics.median, rates.values())
    print(f"{'ratio':20} {ours / bare:12,.0f}")


if __name__ == "__main__":
    main()
