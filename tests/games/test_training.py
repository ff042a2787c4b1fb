"""Whole runs and studies on games."""

import json
import math
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

import seqgym
from seqgym import UsageError, sb3
from seqgym.agents.advantages.builtin_baselines import BASELINES
from seqgym.agents.advantages.builtin_schemes import SCHEMES
from seqgym.agents.registry import NAMES
from seqgym.data.selection import select
from seqgym.games.transcripts import Transcript, Turn
from tests.games.playing import LSTM, WORDS, Echo, agent_on, brief, own
from tests.runs.folders import assert_same_run
from tests.studies.comparing import compare
from tests.support import interrupting, log_of, same_weights

PLAYING = {"reinforce", "a2c", "ppo", "grpo", "dpo", "constant-reward", "mle"}
CHATS = [
    [
        {"role": role, "content": text}
        for role, text in zip(["user", "assistant"] * 2, [first, first, "c d", "d"], strict=True)
    ]
    for first in "ab"
]


def has_learnt(run):
    before, after = (seqgym.load(run, weights=name).model for name in ("warm_start", "last"))
    return not all(map(torch.equal, before.parameters(), after.parameters()))


def train(out, *arguments, more=None, **keywords):
    options = brief(*arguments, **keywords) | {"out": out}
    options["agent"]["evaluations"] = 2
    return seqgym.train(**options | (more or {}))


@pytest.mark.parametrize("name", [name for name in NAMES if "sb3" not in name])
def test_an_agent_learns_from_turns_or_says_why_not_before_training(name, tmp_path):
    options = {"data": CHATS, "more": {"warm_start_updates": 0, "updates": 1}}
    if name in PLAYING:
        run = train(tmp_path, agent=name, **options)
        assert has_learnt(run)
    else:
        with pytest.raises(UsageError, match=f"{name} cannot play a game in turns: it "):
            train(tmp_path, agent=name, **options)
        assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "key",
    [
        *(f"credit={name}" for name in [*SCHEMES, "tests.own_parts.to_go"]),
        *(f"baseline={name}" for name in [*BASELINES, "tests.own_parts.Critic"]),
    ],
)
def test_a_scheme_or_a_baseline_gives_credit_or_says_why_not(key):
    def advantages():
        spec = f"reinforce:samples=3,{key}" + ",teacher=warm_start" * key.endswith("teacher")
        agent = agent_on("Lake-v0", spec, "table", size=2, max_turns=4)
        agent.policy.model.source_embedding.weight.data.mul_(2)  # It leaves its warm start.
        rollout = agent.collect(agent.world.batch(agent.pool[:4]))
        assert agent.loss(rollout).value.isfinite()
        return agent.advantages(rollout)[rollout.mask]

    if key.endswith(("counterfactual", "privileged")):
        with pytest.raises(UsageError, match=f"{key} (cannot play a game|reads references)"):
            advantages()
    else:
        assert advantages().std() > 0


@pytest.mark.parametrize("name", ["sb3-ppo", "sb3-dqn"])
def test_stable_baselines3_trains_on_turns(name, tmp_path):
    agent = {"name": name, "n_envs": 3, "n_steps": 36, "batch_size": 54, "evaluations": 1}
    run = seqgym.train(**brief() | {"agent": agent, "updates": 1}, out=tmp_path)
    assert run.result["episodes"] >= 3
    assert has_learnt(run)


def test_stable_baselines3_reads_each_token_once_and_exports_a_run(tmp_path):
    venv = sb3.make_vec_env("Turns-v0", 3, seed=0, **own(lambda: Echo()))
    model = PPO(sb3.SequencePolicy, venv, n_steps=4, batch_size=12, policy_kwargs={"model": LSTM})
    reader, observations, starts = model.policy.reader, venv.reset(), []
    start = reader.model.start
    reader.model.start = lambda encoded: starts.append(1) or start(encoded)
    with torch.no_grad():
        for _ in range(8):  # Three turns of three tokens would end an episode.
            tensors = model.policy.obs_to_tensor(observations)[0]
            torch.testing.assert_close(reader(tensors, is_rollout=True), reader(tensors))
            observations = venv.step(np.array([4, 5, 6]))[0]
    assert len(starts) == 1
    assert len({*observations["prefix_length"][:, 0]}) > 1
    del reader.model.start
    assert len(sb3.export(model, tmp_path, eval_examples=2).play()[0].turns) == 3


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("echo"), agent="reinforce:replay=2")


def test_the_test_score_is_the_mean_of_the_transcripts(run, command):
    transcripts = run.play(episodes=40)
    assert run.evaluate(eval_examples=6) == run.result["final"]["test"]
    assert [each.seed for each in transcripts] == [*range(40)]
    for observation, action, reward in (turn for each in transcripts for turn in each.turns):
        assert reward == (action[:1] == observation[-1])
    mean = sum(transcripts[place].total for place in select("", range(40), 6).places) / 6
    assert 0 < mean == pytest.approx(run.result["final"]["test"]["return"])
    assert run.play(2, temperature=1, seed=0) == run.play(2, temperature=1, seed=0) != run.play(2)
    shown = command("evaluate", run.folder, "--weights", "final")
    assert f"{run.result['final']['test']['return']:.4f}" in shown
    assert log_of(run)[-1]["turns"] == 3


def test_a_game_is_neither_decoded_nor_searched(run, finished_run):
    for call, message in [
        (lambda: run.decode(["a"]), "use run.play"),
        (lambda: run.evaluate(beam=2), "A beam cannot play"),
        (lambda: run.evaluate(data="a.jsonl"), "leave out data"),
        (lambda: seqgym.load(run, game="FrozenLake-v1").play(), "not those that the run"),
        (lambda: finished_run.play(), "has no turns"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()


def test_a_resumed_run_is_the_unbroken_one(run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, agent="reinforce:replay=2", more={"callbacks": [interrupting("agent", 2)]})
    assert_same_run(seqgym.train(resume=True, out=tmp_path, quiet=True).folder, run.folder)


def test_a_folder_imports_no_game(tmp_path):
    run = train(tmp_path, game=(make := lambda: Echo()), more={"updates": 1})
    assert seqgym.load(tmp_path, weights="final", game=make).play(2) == run.play(2)
    config = (tmp_path / "config.toml").read_text()
    for name in (run.config["env"]["game"], "os.abort", "this.Game", "this:Game-v0"):
        (tmp_path / "config.toml").write_text(config.replace(run.config["env"]["game"], name))
        with pytest.raises(UsageError, match="never gets to import"):
            seqgym.load(tmp_path).play()


class Breaking(Echo):
    result, steps_left = None, math.inf

    def step(self, action):
        Breaking.steps_left -= 1
        if Breaking.steps_left >= 0 or self.turn != 1:
            return super().step(action)
        return Breaking.result or 1 / 0


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "ZeroDivisionError"),
        (("a", math.nan, False, False, {}), "The reward nan is not a finite number"),
        (("a", 0, False, {}), r"must return \(observation, reward"),
        ((7, 0, False, False, {}), "The observation 7 is not text"),
    ],
)
def test_a_failing_game_is_named_and_the_run_goes_on_once_mended(
    run, tmp_path, monkeypatch, result, message
):
    def breaks(record):
        if record["update"] == 2:
            monkeypatch.setattr(Breaking, "steps_left", 72)  # In the update after the next.

    monkeypatch.setattr(Breaking, "result", result)
    options = {"agent": "reinforce:replay=2", "game": Breaking}
    where = r"Breaking failed with seed 15\d\d, at turn 2 of the transcript 'a.*' -> '.*'; '"
    with pytest.raises(UsageError, match=f"{where}.*{message}"):
        train(tmp_path, **options, more={"callbacks": [breaks]})
    assert seqgym.load(tmp_path, weights="last").update == 3
    Breaking.steps_left = math.inf
    assert same_weights(train(tmp_path, **options, more={"resume": True}), run)


def test_the_warm_start_imitates_the_turns_and_only_reads_the_replies(tmp_path):
    (path := tmp_path / "chats.jsonl").write_text(
        "".join(json.dumps({"messages": [*chat, chat[0]]}) + "\n" for chat in CHATS)
    )
    agent = agent_on(agent="mle", data=path, words=None)
    gold = agent.world.references(agent.world.batch(agent.pool))
    tokens = agent.policy.tokenizer.tokens
    assert [tokens[id_] for id_ in gold.tokens[1, 0]] == ["b", "</s>", "d", "</s>"]
    assert (
        " ".join(tokens[id_] for id_ in gold.batch.sources.read[1, 0]) == "b </s> c d </s> d </s>"
    )
    assert (gold.turns[1, 0].tolist(), gold.batch.sources.tokens.tolist()) == (
        [0, 0, 1, 1],
        [[4], [5]],
    )
    more = {"warm_start": "updates=30,learning_rate=0.05,evaluations=1", "updates": 1}
    run = train(tmp_path / "run", data=path, more=more)
    path.unlink()
    assert seqgym.load(run.folder, weights="warm_start").play()[0].turns[0][:2] == ("a", "a")


def test_a_runs_transcripts_teach_another(run):
    played = run.play(16, temperature=2, seed=0)
    agent = agent_on(
        agent="mle", data=[each for each in played if all(t.action for t in each.turns)]
    )
    gold = agent.world.references(agent.world.batch(agent.pool))
    assert (gold.turns.amax(dim=-1) == 2).all()
    assert gold.mask.shape[-1] == 9
    played = [Transcript(0, [Turn(0, 2, 0.0), Turn(4, 1, 0.0)], 5)]
    agent = agent_on(agent="mle", game="FrozenLake-v1", data=played)
    gold = agent.world.references(agent.world.batch(agent.pool))
    assert agent.policy.tokenizer.decode(gold.batch.sources.read[0, 0].tolist()) == "2 [4] 1"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"data": [[{"role": "system", "content": "a"}, *CHATS[0]]]}, "take turns"),
        ({"data": CHATS, "words": "a b c"}, "cannot write the turn 'd'"),
        (
            {
                "data": [
                    CHATS[0][1:3][::-1] + CHATS[0][2:3] + [CHATS[0][2] | {"role": "assistant"}]
                ],
                "max_length": 1,
            },
            "must fit in max_length",
        ),
        ({"data": CHATS, "game": "FrozenLake-v1"}, "the numbers from 0 to"),
        ({"agent": "reinforce:mle_weight=1"}, "needs transcripts, and the game has none"),
    ],
)
def test_transcripts_that_do_not_fit_are_refused(keywords, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        train(tmp_path, **keywords)
    assert not any(tmp_path.iterdir())


def test_a_wrapper_around_the_tokens_is_refused(tmp_path):
    env = gym.wrappers.TransformReward(gym.make("seqgym/Turns-v0", **own()), abs)
    with pytest.raises(UsageError, match="wrap the game itself"):
        seqgym.train(env, out=tmp_path)


class Hostile(Echo):
    def step(self, action):
        return "<b> a", *super().step(action)[1:]


def test_a_comparison_shows_the_replies_as_text(tmp_path):
    options = {"env": "Turns-v0", "env_options": own(Hostile, words=f"{WORDS} <b>"), "model": LSTM}
    agents = ["reinforce:credit=turn,batch_size=2"]
    found = compare(
        tmp_path, **options, agents=agents, seeds=1, updates=1, eval_examples=4, jobs=1, quiet=True
    )
    assert [row["agent"] for row in found.rows][1:] == ["constant-reward", *agents]
    page = (tmp_path / "report.html").read_text()
    assert '<bdi class="reply">&lt;b&gt; a</bdi>' in page
    assert "<b>" not in page


def test_variance_knows_the_true_gradient_on_lake(tmp_path):
    options = {"env_options": "size=2,max_turns=3,seeds=16", "estimates": 20, "quiet": True}
    agents = ["reinforce:credit=oracle", "reinforce:credit=turn,gamma=0.3"]
    oracle, myopic = seqgym.variance("Lake-v0", agents=agents, **options, out=tmp_path).rows
    assert oracle["correlation"] == pytest.approx(1)
    assert oracle["bias"] < 0.15 < myopic["bias"]


def test_a_scorecard_leaves_out_what_cannot_play(tmp_path):
    agents = ["reinforce:credit=oracle", "reinforce:credit=counterfactual", "reinforce"]
    options = {"lengths": [8], "seeds": 1, "updates": 1, "learning_rates": [0.1], "quiet": True}
    tasks = ["Aligned", "Lake:size=2,seeds=16", "Guess:seeds=16"]
    with mock.patch("seqgym.studies.scorecard.jobs._ROLLOUTS", 0):
        card = seqgym.scorecard(agents, tasks=tasks, **options, jobs=1, out=tmp_path / "a")
    played = {(row["agent"], row["task"][:4]) for row in card.rows if not row["error"]}
    assert len(played) == 6
    assert not {(agents[0], "Gues"), (agents[1], "Lake"), (agents[1], "Gues")} & played
    assert "credit=oracle (the ceiling)" in str(card)
    assert "is left out of Lake:size=2,seeds=16, Guess:seeds=16" in " ".join(str(card).split())
    with pytest.raises(UsageError, match="counterfactual cannot play"):
        seqgym.scorecard(agents, tasks=tasks[1:], **options, out=tmp_path / "b")
