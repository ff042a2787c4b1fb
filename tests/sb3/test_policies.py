"""Warm starts, saving and exporting, under SB3's unmodified algorithms."""

import copy
import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import sacrebleu
import torch
from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecNormalize

import seqgym
from seqgym import UsageError, sb3
from seqgym.cli.main import main
from tests.processes import Forked
from tests.support import CPU, SMALL_SPEC, sampled, write_jsonl
from tests.tiny_models import from_pretrained, save_model

TASK = {"length": 5, "vocabulary": 4}  # That of `finished_run`.
POLICIES = {PPO: sb3.SequencePolicy, A2C: sb3.SequencePolicy, DQN: sb3.SequenceQPolicy}
SHORT = {
    PPO: {"n_steps": 16, "batch_size": 32, "n_epochs": 2},
    A2C: {},
    DQN: {"learning_starts": 8},
}
LOAD = """
import json, sys, stable_baselines3
from seqgym import sb3
venv = sb3.make_vec_env("Copy-v0", 4, seed=1, length=5, vocabulary=4)
model = getattr(stable_baselines3, sys.argv[1]).load(sys.argv[2], venv)
print(json.dumps([weight.sum().item() for weight in model.policy.parameters()]))
model.learn(64)
"""


def built(algorithm, init=None, venv=None, **keys):
    choice = {"init": init} if init else {"model": SMALL_SPEC}
    venv = venv or sb3.make_vec_env("Copy-v0", 4, **TASK)
    keys = SHORT[algorithm] | {"seed": 0, "device": "cpu", "policy_kwargs": choice} | keys
    return algorithm(POLICIES[algorithm], venv, gamma=1.0, **keys)


def outputs_of(model, split="valid", count=10):
    """By `predict` on a single environment."""
    env = gym.make("seqgym/Copy-v0", split=split, **TASK)
    task, texts = env.unwrapped.task, []
    for index in sampled(range(len(task.split(split))), count):
        (observation, _), tokens, ended = env.reset(options={"index": index}), [], False
        state = None
        while not ended:
            action, state = model.predict(observation, state, deterministic=True)
            tokens.append(int(action))
            observation, _, ended, _, _ = env.step(tokens[-1])
        texts.append(task.target_tokenizer.decode(tokens))
    return sampled(task.split(split), count), texts


@pytest.mark.parametrize("algorithm", POLICIES)
def test_a_warm_start_writes_what_it_did(finished_run, algorithm):
    model = built(algorithm, finished_run.folder)
    weights = model.policy.reader.model.state_dict()
    torch.testing.assert_close(weights, finished_run.model.state_dict(), atol=0, rtol=0)
    examples, texts = outputs_of(model)
    assert texts == finished_run.decode([example.source for example in examples])


@pytest.mark.parametrize(("family", "prefix"), [("t5", "hf:"), ("gpt2", "")])
@torch.no_grad()
def test_a_pretrained_models_logits_are_unchanged(pretrained, family, prefix):
    venv = sb3.make_vec_env("Tiny-v0", tokenizer=pretrained(family))
    policy = built(PPO, prefix + pretrained(family).removeprefix("hf:"), venv, batch_size=16).policy
    observation = obs_as_tensor(venv.reset(), CPU)
    theirs, _ = from_pretrained(pretrained(family))
    start = {"decoder_input_ids": torch.tensor([[0]])} if family == "t5" else {}
    logits = theirs(observation["source"][:, : observation["source_length"]].long(), **start).logits
    allowed = torch.tensor(venv.env_method("action_masks")[0])
    expected = logits[0, -1, : len(allowed)].masked_fill(~allowed, -torch.inf).softmax(dim=0)
    torch.testing.assert_close(policy.get_distribution(observation).distribution.probs[0], expected)


@pytest.mark.parametrize("start", ["run", "t5", "gpt2:lora=2"])
def test_at_learning_rate_0_no_ratio_moves(finished_run, pretrained, start):
    """All three models have dropout."""
    name, colon, keys = start.partition(":")
    tokenizer = {} if start == "run" else {"tokenizer": pretrained(name), "max_length": 6}
    init = pretrained(name) + colon + keys if tokenizer else finished_run.folder
    env, keywords = ("Tiny-v0", tokenizer) if tokenizer else ("Copy-v0", TASK)
    venv = sb3.make_vec_env(env, 4, **keywords)
    model = built(PPO, init, venv, learning_rate=0, clip_range=1e-4).learn(128)
    assert model.logger.name_to_value["train/clip_fraction"] == 0
    assert model.logger.name_to_value["train/value_loss"] >= 0


def test_the_value_loss_leaves_the_model_alone(finished_run):
    model = built(PPO, finished_run.folder).learn(64)
    model.policy.zero_grad()
    batch = next(model.rollout_buffer.get(32))
    model.policy.evaluate_actions(batch.observations, batch.actions)[0].sum().backward()
    assert all(weight.grad is None for weight in model.policy.reader.parameters())
    assert all(weight.grad is not None for weight in model.policy.value_net.parameters())


def test_dqn_has_two_networks_and_never_prefers_a_banned_token(finished_run):
    model = built(DQN, finished_run.folder, target_update_interval=16, learning_rate=0).learn(100)
    for network in (model.q_net, model.q_net_target):
        torch.testing.assert_close(
            network.reader.model.state_dict(), finished_run.model.state_dict()
        )
    batch = model.replay_buffer.sample(64)
    q = model.q_net(batch.observations)
    assert (q[:, :2].amax(dim=1) < q[:, 2:].amin(dim=1)).all()
    assert q.min() > -2
    assert torch.equal(q.argmax(dim=1), model.policy(batch.observations))


@pytest.mark.parametrize("algorithm", [PPO, DQN])
@pytest.mark.slow
def test_another_process_loads_it_with_the_warm_start_gone(finished_run, tmp_path, algorithm):
    init = shutil.copytree(finished_run.folder, tmp_path / "warm")
    model = built(algorithm, init).learn(128)
    model.save(tmp_path / "saved")
    shutil.rmtree(init)
    with Forked(LOAD, algorithm.__name__, tmp_path / "saved") as other:
        shown = other.output()
    assert other.returncode == 0, shown
    assert json.loads(shown) == [weight.sum().item() for weight in model.policy.parameters()]
    with pytest.raises(UsageError, match="no run folder"):
        built(algorithm, init, model.get_env()).learn(128)
    with pytest.raises(UsageError, match="where it is now"):
        sb3.export(model, tmp_path / "run")
    run = sb3.export(model, tmp_path / "run", 40, init=finished_run.folder)
    assert run.result["warm_start"]["valid"] == finished_run.result["final"]["valid"]


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_the_policy_alone_is_saved_and_copied(tmp_path, algorithm):
    model = built(algorithm).learn(64)
    model.policy.save(tmp_path / "policy")
    expected = outputs_of(model, count=3)
    assert outputs_of(POLICIES[algorithm].load(tmp_path / "policy", "cpu"), count=3) == expected
    assert outputs_of(copy.deepcopy(model.policy), count=3) == expected


@pytest.mark.parametrize(("algorithm", "is_warm"), [(PPO, True), (DQN, False)])
@pytest.mark.slow
def test_an_exported_policy_is_a_run(finished_run, tmp_path, capsys, algorithm, is_warm):
    venv = make_vec_env("seqgym/Copy-v0", 4, env_kwargs=TASK)
    model = built(algorithm, is_warm and finished_run.folder, venv, learning_rate=0.01).learn(256)
    run = sb3.export(model, tmp_path / "run", eval_examples=40)
    examples, texts = outputs_of(model, "test", 40)
    assert seqgym.load(run.folder, weights="final").decode([e.source for e in examples]) == texts
    bleu = sacrebleu.corpus_bleu(texts, [[example.references[0] for example in examples]]).score
    assert run.result["final"]["test"]["bleu"] == pytest.approx(bleu)
    assert (run.result["warm_start"]["test"] == finished_run.result["final"]["test"]) == is_warm
    assert run.result["final"]["test"] != run.result["warm_start"]["test"]
    assert (run.result["agent"], run.config["agent"]["timesteps"]) == (algorithm.__name__, 256)
    main(["evaluate", str(run.folder), "--weights", "final"])
    assert f"bleu {bleu:.2f}" in capsys.readouterr().out
    with pytest.raises(UsageError, match="already exists"):
        sb3.export(model, run.folder)


@pytest.mark.slow
def test_a_pretrained_policy_goes_back_to_transformers(pretrained, tmp_path):
    venv = sb3.make_vec_env("Copy-v0", 4, tokenizer=pretrained("t5"), max_length=5, **TASK)
    built(PPO, f"{pretrained('t5')}:lora=2", venv, learning_rate=0.1).learn(64).save(tmp_path / "a")
    model = PPO.load(tmp_path / "a", venv)
    run = sb3.export(model, tmp_path / "run", eval_examples=4)
    torch.testing.assert_close(run.model.state_dict(), model.policy.reader.model.state_dict())
    before, after = (from_pretrained(x)[0] for x in (pretrained("t5"), run.export(tmp_path / "hf")))
    assert any(map(lambda a, b: not torch.equal(a, b), before.parameters(), after.parameters()))


def stock(algorithm, **keys):
    extractor = {
        "features_extractor_class": sb3.SequenceExtractor,
        "features_extractor_kwargs": {"model": SMALL_SPEC},
    }
    venv = sb3.make_vec_env("Copy-v0", 4, **TASK)
    return algorithm("MultiInputPolicy", venv, policy_kwargs=extractor, seed=0, **keys)


@pytest.mark.parametrize("is_stock", [False, True])
def test_the_callback_logs_sacrebleus_corpus_score(finished_run, tmp_path, is_stock):
    model = stock(PPO, **SHORT[PPO]) if is_stock else built(PPO, finished_run.folder)
    model.set_logger(configure(str(tmp_path), ["json"]))
    callback = sb3.BleuCallback(eval_freq=50, eval_examples=20)
    model.learn(128, callback)
    examples, texts = outputs_of(model, count=20)
    references = [example.references[0] for example in examples]
    lines = [json.loads(line) for line in (tmp_path / "progress.json").read_text().splitlines()]
    logged = [line for line in lines if "eval/bleu" in line]
    assert [line["time/total_timesteps"] for line in logged] == [0, 52, 100, 128]
    assert logged[-1]["eval/bleu"] == pytest.approx(
        sacrebleu.corpus_bleu(texts, [references]).score
    )
    rewards = [
        sacrebleu.sentence_bleu(*pair).score for pair in zip(texts, zip(references), strict=True)
    ]
    assert callback.history[-1]["reward"] == pytest.approx(np.mean(rewards) / 100)


def test_the_callback_carries_a_recurrent_policys_state():
    shown = []
    venv = sb3.make_vec_env("Copy-v0", 2, **TASK, metric=lambda text, _: shown.append(text) or 0)
    keys = {"lstm_hidden_size": 8, "n_lstm_layers": 2, "net_arch": []}
    model = RecurrentPPO("MultiInputLstmPolicy", venv, policy_kwargs=keys, seed=1)
    for weight in model.policy.parameters():
        torch.nn.init.normal_(weight)
    model.policy.action_net.bias.data[2] += 2  # End-of-sequence, so that rows end early.
    model.learn(0, sb3.BleuCallback(eval_examples=20))
    texts = outputs_of(model, count=20)[1]
    assert shown[-20:] == texts
    assert len({len(text.split()) for text in texts}) > 2


def test_maskable_ppo_writes_no_banned_token():
    masked = stock(MaskablePPO, **SHORT[PPO]).learn(64, sb3.BleuCallback(eval_examples=4))
    assert masked.rollout_buffer.actions.min() == 2
    assert stock(PPO, **SHORT[PPO]).learn(64).rollout_buffer.actions.min() == 0


@pytest.mark.parametrize("kind", ["ours", "stock", "t5"])
@pytest.mark.slow
def test_trpo_takes_a_step(pretrained, kind):
    keys = {"n_steps": 16, "batch_size": 64, "n_critic_updates": 1, "cg_max_steps": 3}
    if kind == "stock":
        model = stock(TRPO, **keys)
    else:
        choice = {"model": SMALL_SPEC} if kind == "ours" else {"init": pretrained(kind)}
        keywords = {"tokenizer": choice.get("init", "word"), "metric": "chrf", "max_length": 6}
        venv = sb3.make_vec_env("Copy-v0", 4, **keywords, **TASK)
        model = TRPO(sb3.SequencePolicy, venv, policy_kwargs=choice, seed=0, **keys)
    logged = model.learn(64).logger.name_to_value
    assert logged["train/is_line_search_success"] == 1
    assert 0 < logged["train/kl_divergence_loss"] < 0.01


def test_mistakes(finished_run, pretrained, tmp_path):
    with pytest.raises(UsageError, match="not this environment's"):
        built(PPO, finished_run.folder, sb3.make_vec_env("Copy-v0", 4))
    with pytest.raises(UsageError, match=f"tokenizer='{pretrained('t5')}'"):
        built(PPO, pretrained("t5"))
    with pytest.raises(UsageError, match=r"no run folder org/name.*'hf:org/name'"):
        built(PPO, "org/name")
    with pytest.raises(UsageError, match="leave out model"):
        built(PPO, policy_kwargs={"init": finished_run.folder, "model": SMALL_SPEC})
    with pytest.raises(UsageError, match="observations of a seqgym environment"):
        PPO(sb3.SequencePolicy, "CartPole-v1")
    with pytest.raises(UsageError, match="SequencePolicy or"):
        sb3.export(stock(PPO, **SHORT[PPO]), tmp_path)
    venv = sb3.make_vec_env("Tiny-v0", tokenizer=pretrained("t5"))
    with pytest.raises(UsageError, match="overwrite pretrained weights"):
        sb3.SequenceExtractor(venv.observation_space, pretrained("t5"))
    with pytest.warns(UserWarning, match="not held out"):
        sb3.export(built(A2C, venv=sb3.make_vec_env("Tiny-v0", split="all")), tmp_path / "all")


def test_more_mistakes(finished_run, pretrained, tmp_path):
    venv = sb3.make_vec_env("Copy-v0", 4, **TASK)
    with pytest.raises(UsageError, match="is for DQN"):
        PPO(sb3.SequenceQPolicy, venv)
    with pytest.raises(AttributeError, match=r"DQN takes sb3\.SequenceQPolicy"):
        DQN(sb3.SequencePolicy, venv, buffer_size=8)
    with pytest.raises(UsageError, match="a run's folder"):
        built(PPO, finished_run)
    with pytest.raises(UsageError, match="would overwrite"):
        built(PPO, policy_kwargs={"ortho_init": True})
    with pytest.raises(UsageError, match="norm_obs=False"):
        built(PPO, venv=VecNormalize(venv)).learn(64)
    with pytest.raises(UsageError, match="whose model is another"):
        sb3.export(built(PPO), tmp_path / "run", init=finished_run.folder)
    long = sb3.make_vec_env("Tiny-v0", 4, tokenizer=pretrained("gpt2"), max_length=319)
    with pytest.raises(UsageError, match="has 320 positions"):
        built(PPO, pretrained("gpt2"), long)


def test_export_refuses_an_init_of_another_model_with_the_same_keys(pretrained, tmp_path):
    spec = pretrained("gpt2")
    other = f"hf:{shutil.copytree(spec.removeprefix('hf:'), tmp_path / 'other')}"
    venv = sb3.make_vec_env("Tiny-v0", 4, tokenizer=spec, max_length=4)
    start = sb3.export(built(PPO, other, venv), tmp_path / "start", 2)
    with pytest.raises(UsageError, match="whose model is another"):
        sb3.export(built(PPO, spec, venv), tmp_path / "run", 2, init=start.folder)


def test_export_takes_the_models_environment_and_not_that_of_init(finished_run, tmp_path):
    venv = sb3.make_vec_env("Copy-v0", 4, vocabulary=4)
    callback = sb3.BleuCallback(split="test", eval_examples=30)
    run = sb3.export(built(A2C, finished_run.folder, venv).learn(20, callback), tmp_path, 30)
    assert run.config["env"]["length"] == 8
    assert {"timesteps": 20, **run.result["final"]["test"]} == callback.history[-1]


def test_export_notices_that_the_data_has_changed(tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", zip("abc", "xyz", strict=True))
    model = built(A2C, venv=sb3.make_vec_env("Text-v0", data=data, tokenizer="word"))
    write_jsonl(data, zip("abc", ["uu", "v", "w"], strict=True))
    with pytest.raises(UsageError, match="not those of its policy"):
        sb3.export(model, tmp_path / "run")


def test_load_notices_another_prompt_and_other_frozen_weights(tmp_path):
    spec = save_model("gpt2", tmp_path / "model")
    venv, other = (
        sb3.make_vec_env("Tiny-v0", tokenizer=spec, prompt=f"{{source}}{x}") for x in "ab"
    )
    built(A2C, f"{spec}:lora=2", venv).save(tmp_path / "saved")
    with pytest.raises(ValueError, match=r"do not match.*\(and prompt\)"):
        A2C.load(tmp_path / "saved", other)
    moved = shutil.move(tmp_path / "model", tmp_path / "moved")
    save_model("gpt2", tmp_path / "model", initializer_range=0.1)
    with pytest.raises(UsageError, match="frozen weights"):
        A2C.load(tmp_path / "saved", venv)
    keys = load_from_zip_file(tmp_path / "saved")[0]["policy_kwargs"] | {
        "init": f"hf:{moved}:lora=2"
    }
    loaded = A2C.load(tmp_path / "saved", venv, custom_objects={"policy_kwargs": keys})
    assert loaded.learn(5).num_timesteps == 5


def test_q_values_follow_the_scale_also_in_a_saved_policy(finished_run, tmp_path):
    model = built(DQN, policy_kwargs={"init": finished_run.folder, "scale": 0.5})
    model.policy.save(tmp_path / "policy")
    observation = obs_as_tensor(model.get_env().reset(), CPU)
    logits = finished_run.model.logits(model.policy.reader(observation))[:, 2:]
    q = sb3.SequenceQPolicy.load(tmp_path / "policy", "cpu").q_net(observation)[:, 2:]
    torch.testing.assert_close(q, 0.5 * (logits - logits.amax(dim=1, keepdim=True)))


def test_the_callback_shows_a_stock_policy_normalized_observations(monkeypatch):
    model = A2C("MultiInputPolicy", VecNormalize(sb3.make_vec_env("Tiny-v0", 4), clip_obs=0.5))
    predict, largest = model.predict, []

    def watched(observations, deterministic):
        largest.append(observations["source"].max())
        return predict(observations, deterministic=deterministic)

    monkeypatch.setattr(model, "predict", watched)
    model.learn(20, sb3.BleuCallback())
    assert max(largest) == 0.5
