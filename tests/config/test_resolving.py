import pytest
import torch

import seqgym
from seqgym import UsageError
from seqgym.config.options import TrainOptions
from seqgym.config.recipes import shipped_recipes
from seqgym.config.resolving import resolve
from seqgym.core.parts import to_table
from seqgym.core.storage import catalogue, read_toml
from tests.support import QUICK, shared_data, write_jsonl, write_treebank


def plan(**options):
    return resolve(TrainOptions(**options))


def test_no_options_mean_reinforce_on_pronounce_with_few_labels():
    default = plan()
    assert (default.env.id, default.agent.agent) == ("seqgym/Pronounce-v0", "reinforce")
    assert default.env.keywords.labelled == plan(agent="mle").env.keywords.labelled == 2000


def test_each_agent_has_a_recipe_and_recipes_name_real_environments():
    paths = sorted(catalogue("agents").glob("*.toml"))
    assert [path.stem for path in paths] == sorted(seqgym.available("agents"))
    for path in paths:
        assert read_toml(path, "recipe")["agent"] == path.stem
        assert shipped_recipes()[path.stem]["env"].keys() <= seqgym.available("envs").keys()


@pytest.mark.parametrize("env_id", seqgym.available("envs"))
@pytest.mark.slow
def test_all_agents_start_alike_and_the_control_trains_as_reinforce_does(env_id, tmp_path):
    if "Multi30k" in env_id:
        shared_data("multi30k")
    data = write_jsonl(tmp_path / "a.jsonl", zip("abc", "xyz", strict=True))
    data = write_treebank(tmp_path) if "PosTagging" in env_id else data
    options = {"env": env_id, "data": data if "Text" in env_id or "Pos" in env_id else None}
    agents = seqgym.available("agents")
    if env_id.removeprefix("seqgym/") in ("Calculator-v0", "Guess-v0", "Lake-v0", "Turns-v0"):
        agents = ["reinforce", "constant-reward", "a2c", "ppo", "grpo", "dpo", "sb3-ppo"]
        options["env_options"] = "game=FrozenLake-v1" if "Turns" in env_id else None
    plans = {agent: plan(agent=agent, **options) for agent in agents}
    assert len({(each.architecture, each.warm_start) for each in plans.values()}) == 1
    control, reinforce = plans["constant-reward"].agent, plans["reinforce"].agent
    assert control.schedule == reinforce.schedule
    assert to_table(control.settings).items() <= to_table(reinforce.settings).items()


def test_layers_of_a_users_recipe(tmp_path):
    (tmp_path / "mine.toml").write_text(
        'agent = "reinforce"\nsamples = 3\nclip = 2\nwarmup = 0.3\nreward = "delta"\n'
        "[model]\nwidth = 24\n[warm_start]\nupdates = 7\n"
        '[env."seqgym/Tiny-v0"]\nclip = 3\nwarmup = 0.4\n[env."seqgym/Copy-v0"]\nsamples = 9\n'
    )
    made = plan(
        env="Tiny-v0", agent=f"{tmp_path}/mine.toml:warmup=0.5", model="transformer:heads=3"
    )
    assert (made.agent.settings.samples, made.mdp.reward) == (3, "delta")
    assert (made.agent.schedule.clip, made.agent.schedule.warmup) == (3, 0.5)
    assert (made.architecture.settings.width, made.architecture.settings.heads) == (24, 3)
    assert made.warm_start.schedule.updates == 7


@pytest.mark.parametrize("name", ["seqgym/Tini-v0", "Tiny", "Pronunce-v0", "seqgym/Poems-v0"])
def test_a_recipes_tables_take_short_ids_and_other_cards_and_refuse_a_misspelling(tmp_path, name):
    text = 'agent = "mle"\n[env.Tiny-v0]\nclip = 3\n[env."{}"]\nclip = 4'
    (recipe := tmp_path / "mine.toml").write_text(text.format("mine/Poems-v0"))
    assert plan(env="Tiny-v0", agent=recipe).agent.schedule.clip == 3
    recipe.write_text(text.format(name))
    with pytest.raises(UsageError, match=f"Unknown environment '{name}'"):
        plan(env="Tiny-v0", agent=recipe)


@pytest.mark.parametrize(
    ("options", "reward"),
    [
        ({"agent": {"credit": lambda rollout: rollout.rewards}}, "delta"),
        ({"agent": {"credit": lambda rollout: rollout.rewards}, "metric": "ter+exact"}, "delta"),
        ({"agent": {"credit": lambda rollout: rollout.rewards}, "reward": "terminal"}, "terminal"),
        ({"agent": {"credit": lambda r: r.rewards}, "metric": lambda text, _: 0}, "terminal"),
        ({"agent": "reinforce:credit=immediate"}, "delta"),
        ({"agent": "reinforce"}, "terminal"),
    ],
)
def test_a_scheme_that_may_read_each_tokens_reward_is_paid_at_each_step(options, reward):
    assert plan(env="Tiny-v0", **options).mdp.reward == reward


@pytest.mark.parametrize(
    "options",
    [
        {"agent": "reinforce:samples=100000"},
        {"agent": "reinforce:credit=monte-carlo,branches=5000"},
        {"agent": "mle:batch_size=1000001"},
        {"model": "transformer:decoder_layers=1000000"},
        {"model": "lstm:width=70000"},
        {"max_length": 1_000_000},
        {"updates": 10**400},
    ],
)
def test_a_value_past_its_limit_is_refused(options):
    with pytest.raises(UsageError, match=r"at most|from 1 to 256"):
        plan(env="Tiny-v0", **options)


def test_a_batch_that_would_be_its_own_baseline_is_refused():
    with pytest.raises(UsageError, match="teaches nothing"):
        plan(env="Tiny-v0", agent="reinforce:baseline=batch-mean,samples=1,batch_size=1")


def test_init_keeps_the_settings_of_the_same_environment(finished_run):
    assert plan(env="Copy-v0", init=finished_run.folder).env.source.length == 5


def test_init_does_not_pass_on_the_reward_of_its_agent(tmp_path):
    seqgym.train(**QUICK, reward="delta", out=tmp_path)
    assert plan(init=tmp_path).mdp.reward == "terminal"


def test_a_small_corpus_shortens_the_recipe_but_not_what_was_asked_for(tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", zip("abcde", "vwxyz", strict=True))
    epochs = shipped_recipes()["mle"]["warm_start"]["max_epochs"]
    assert plan(data=data, model="transformer").warm_start.schedule.updates == epochs
    assert epochs / 2 <= plan(data=data).warm_start.schedule.updates < epochs
    assert plan(data=data, warm_start_updates=900).warm_start.schedule.updates == 900


def test_sentences_get_the_faster_start_unless_the_model_is_chosen(tmp_path):
    pairs = [(f"the number is {n}", f"die Zahl ist {n}") for n in range(300)]
    data = write_jsonl(tmp_path / "a.jsonl", pairs)
    default, general = plan(data=data), plan(data=data, model="transformer")
    schedules = default.warm_start.schedule, general.warm_start.schedule
    assert [each.optimizer for each in schedules] == ["muon", "adamw"]
    assert schedules[0].updates < schedules[1].updates


def test_auto_takes_cuda_when_it_is_there(monkeypatch):
    for count, expected in [(0, "cpu"), (1, "cuda")]:
        monkeypatch.setattr(torch.cuda, "is_available", lambda count=count: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda count=count: count)
        assert plan(env="Tiny-v0").device.type == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": "seqgym/Cpy-v0"}, "Did you mean 'seqgym/Copy-v0'"),
        ({"env": "absent.toml"}, "Cannot read the card"),
        ({"agent": "reinforse"}, "Did you mean 'reinforce'"),
        ({"agent": "reinforce:basline=none"}, "Did you mean 'baseline'"),
        ({"agent": "reinforce:baseline=batch_mean"}, "Did you mean 'batch-mean'"),
        ({"agent": "reinforce:samples=1"}, "needs samples=2"),
        ({"agent": "reinforce:gamma=0.9"}, "needs credit=to-go"),
        ({"agent": "reinforce:credit=gae,baseline=none"}, "needs baseline=state"),
        ({"agent": "reinforce:gae_lambda=0.5"}, "no effect: it needs credit=gae"),
        ({"agent": "reinforce:branches=9"}, "no effect: it needs credit=monte-carlo"),
        ({"agent": "reinforce:momentum=0.5"}, "no effect: it needs baseline=running-mean"),
        ({"agent": "reinforce:importance=none"}, "no effect: it needs replay"),
        ({"agent": "a2c:replay=2,importance=none,importance_cap=5"}, "importance=truncated"),
        ({"agent": "actor-critic:replay_steps=2"}, "no effect: it needs replay"),
        ({"agent": "actor-critic:pretrain=1"}, "from 0 to 0.99"),
        ({"agent": "ppo:epochs=3"}, "Did you mean 'passes'"),
        ({"agent": "grpo:samples=1"}, "needs samples=2"),
        ({"agent": "grpo:baseline=state"}, "no key baseline: every token gets"),
        ({"agent": "ppo:replay=4"}, "no key replay: it reuses each batch"),
        ({"agent": "reinforce:reward=delta", "reward": "terminal"}, "disagree"),
        ({"agent": "reinforce:reward=dleta"}, "Did you mean 'delta'"),
        ({"agent": "absent.toml"}, "Cannot read the recipe"),
        ({"model": "transfomer"}, "Did you mean 'transformer'"),
        ({"model": "transformer:width=30,heads=4"}, "multiple of heads"),
        ({"warm_start": "learning_rat=1"}, "Did you mean 'learning_rate'"),
        ({"updates": 0}, "at least 1"),
        ({"update": 3}, "Did you mean 'updates'"),
        ({"device": "gpu"}, "Did you mean 'cuda'"),
        ({"agent": "reinforce:lr=1"}, "Did you mean 'learning_rate'"),
        ({"agent": "xyz"}, "'xyz'. Choose from: mle"),
        ({"agent": "reinforce:reward="}, "Unknown reward"),
        ({"env_options": "reward=delta", "reward": "terminal"}, "disagree"),
        ({"metric": len}, "two arguments"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"env_options": "split=test"}, "train split only"),
        ({"data": "pairs.tsv"}, "has its own data"),
        ({"init": "absent"}, "not a run folder"),
        ({"resume": True}, "needs --out"),
    ],
)
def test_mistakes_are_caught_before_anything_is_written(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(seqgym.UsageError, match=message):
        seqgym.train(**QUICK | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "is_tuned"),
    [
        ({}, True),
        ({"agent": "ppo", "warm_start_updates": 30, "labelled": "all"}, True),
        ({"warm_start": "seconds=5,evaluations=2"}, True),
        ({"model": "transformer"}, False),
        ({"model": {"heads": 8}}, False),
        ({"warm_start": "learning_rate=1e-3"}, False),
        ({"recipe": "[model]\nheads = 8"}, False),
        ({"recipe": "[warm_start]\nweight_decay = 0.0"}, False),
    ],
)
def test_the_tuned_start_is_only_for_a_run_that_chooses_no_other(options, is_tuned, tmp_path):
    if "recipe" in options:
        (path := tmp_path / "mine.toml").write_text(
            f'format = 1\nagent = "reinforce"\n{options["recipe"]}'
        )
        options = {"agent": path}
    config = plan(**options)
    start = (config.architecture.name, config.warm_start.schedule.optimizer)
    assert start == (("lstm", "muon") if is_tuned else ("transformer", "adamw"))


def test_a_run_that_starts_from_a_transformer_warms_up_with_adamw(tmp_path):
    options = {"warm_start_updates": 1, "updates": 1, "eval_examples": 2, "quiet": True}
    run = seqgym.train(model="transformer", **options, out=tmp_path)
    assert plan(init=run.folder, warm_start_updates=5).warm_start.schedule.optimizer == "adamw"


def test_trained_weights_are_refused_other_positions(finished_run):
    assert plan(init=finished_run.folder, model="transformer:positions=sinusoidal")
    with pytest.raises(UsageError, match="leave out --model"):
        plan(init=finished_run.folder, model="transformer:positions=rotary")


def test_a_recipe_may_change_the_default_start_and_its_run_resumes(tmp_path):
    lines = ['format = 1\nagent = "reinforce"\nlearning_rate = 1e-3', "[default_start]"]
    (path := tmp_path / "a.toml").write_text(
        "\n".join([*lines, "learning_rate = 3e-3", "model.width = 8"])
    )
    options = {"warm_start_updates": 1, "updates": 1, "eval_examples": 2, "quiet": True}
    for _ in range(2):
        config = seqgym.train(agent=path, **options, out=tmp_path / "run", resume=True).config
        assert (config["model"]["name"], config["model"]["width"]) == ("lstm", 8)
        assert (config["warm_start"]["optimizer"], config["agent"]["learning_rate"]) == (
            "muon",
            3e-3,
        )


@pytest.mark.parametrize(
    ("keys", "samples"),
    [("", 4), ("credit=counterfactual", 1), ("credit=counterfactual,samples=3", 3)],
)
def test_counterfactual_credit_has_its_own_table_in_the_recipe(keys, samples):
    assert resolve(TrainOptions(agent=f"reinforce:{keys}")).agent.settings.samples == samples
