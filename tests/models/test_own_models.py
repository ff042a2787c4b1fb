"""A user's torch module, or subclass of Model."""

import sys

import pytest
import torch
from safetensors.torch import load_file
from stable_baselines3 import DQN, PPO
from torch import nn

import seqgym
from seqgym import UsageError, sb3
from seqgym.cli.main import main
from seqgym.decoding.policy import Policy
from seqgym.models.registry import Architecture, parse_model
from seqgym.training.checks.agreement import check_agreement
from tests.every_agent import SPECS, learn
from tests.own_parts import CachedDecoder, Decoder
from tests.runs.folders import records
from tests.support import QUICK, agent_of, train_until_interrupted, world_of

PATH = "tests.own_parts.Decoder"
OPTIONS = QUICK | {"model": f"{PATH}:width=24", "env_options": "length=2,vocabulary=3"}


def policy_of(model, world):
    task = world.mdp.task
    torch.manual_seed(0)
    architecture = Architecture.from_table(parse_model(model))
    made = architecture.make(task.source_tokenizer, task.target_tokenizer)
    return Policy(made, task.target_tokenizer, task.max_length)


@pytest.mark.parametrize("spec", SPECS)
def test_every_agent_trains_it_and_a_cache_changes_no_gradient(spec):
    def steps(model):
        world = world_of("Copy-v0", length=4, vocabulary=6, max_length=5, min_length=3)
        agent = agent_of(spec, world, policy_of(model, world))
        check_agreement(agent)
        return [step[: len([*agent.policy.model.parameters()])] for step in learn(agent, [3])[1]]

    plain = steps(Decoder)
    assert all(gradient.isfinite().all() for gradient in plain[0])
    if not spec.startswith("actor-critic"):  # Its critic gives no gradient until it has learnt.
        assert all(gradient.any() for gradient in plain[0])
    if not spec.startswith(("ppo", "self-training")):  # Minibatches follow the critic's size.
        torch.testing.assert_close(steps(CachedDecoder)[0], plain[0], atol=1e-4, rtol=1e-3)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    warm = {
        "warm_start": "batch_size=16,evaluations=1,learning_rate=0.03",
        "warm_start_updates": 80,
    }
    return seqgym.train(
        **OPTIONS | warm | {"agent": "ppo:evaluations=1"}, out=tmp_path_factory.mktemp("own")
    )


def test_it_learns_and_its_weights_fit_the_users_class(run):
    assert run.result["final"]["test"]["reward"] > 0.9
    assert run.config["model"] == {"name": PATH, "width": 24}
    assert type(run.model) is Decoder
    Decoder(7, 7, 24).load_state_dict(load_file(run.folder / "final.safetensors"))


def test_the_folder_asks_for_it_and_imports_nothing(run, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tests.own_parts", None)
        for call in (seqgym.load, lambda init: seqgym.train(init=init, out=tmp_path)):
            with pytest.raises(UsageError, match=f"give it again: --model {PATH}"):
                call(run.folder)
    assert seqgym.load(run.folder, model=Decoder).decode(["a b"], beam=2) == ["a b"]
    main(["evaluate", str(run.folder), "--model", PATH])
    assert f"{run.result['final']['test']['reward']:.4f}" in capsys.readouterr().out
    assert seqgym.load(run.folder, model=run.model).decode(["a b"]) == ["a b"]
    namesake = type("Decoder", (Decoder,), {"__module__": "second_version"})
    for other in (namesake, CachedDecoder, f"{PATH}:width=8", "lstm"):
        with pytest.raises(UsageError, match="The model comes from"):
            seqgym.load(run.folder, model=other)
    keys = {"agent": "mle:evaluations=1", "updates": 1, "quiet": True, "eval_examples": 40}
    after = seqgym.train(init=run, **keys, out=tmp_path)
    assert after.result["warm_start"]["test"] == run.result["final"]["test"]


def test_it_resumes_and_its_warm_start_is_not_cached(tmp_path, fresh_cache):
    options = OPTIONS | {"agent": "actor-critic:batch_size=4,evaluations=2"}
    whole = seqgym.train(**options, out=tmp_path / "whole")
    train_until_interrupted(4, **options, out=tmp_path / "cut")
    with pytest.raises(UsageError, match="give it again"):
        seqgym.train(out=tmp_path / "cut", resume=True)
    cut = seqgym.train(out=tmp_path / "cut", resume=True, model=Decoder, quiet=True, device="cpu")
    assert (cut.weights_hash, records(cut.folder)) == (whole.weights_hash, records(whole.folder))
    assert not (fresh_cache / "warm-starts").exists()


def test_a_module_that_is_made_already_gives_the_first_weights_and_is_left_alone(run, tmp_path):
    given = {"model": run.model, "warm_start_updates": 0, "agent": "mle:learning_rate=1"}
    after = seqgym.train(**OPTIONS | given, out=tmp_path)
    assert after.result["warm_start"]["test"] == run.result["final"]["test"]
    assert run.evaluate() == run.result["final"]["test"] != after.result["last"]["test"]


@pytest.mark.parametrize(
    ("algorithm", "policy", "keys"),
    [
        (PPO, sb3.SequencePolicy, {"n_steps": 16}),
        (DQN, sb3.SequenceQPolicy, {"learning_starts": 0}),
    ],
)
@pytest.mark.parametrize("is_warm", [False, True])
def test_sb3_trains_saves_and_exports_it(run, tmp_path, algorithm, policy, keys, is_warm):
    venv = sb3.make_vec_env("Copy-v0", 4, length=2, vocabulary=3)
    choice = {"model": Decoder} | ({"init": run.folder} if is_warm else {})
    model = algorithm(policy, venv, policy_kwargs=choice, **keys)
    before = model.policy.reader.model.module.words.weight.clone()
    model.learn(64).save(tmp_path / "saved")
    exported = sb3.export(algorithm.load(tmp_path / "saved", venv), tmp_path / "run", 40)
    assert torch.equal(exported.model.words.weight, model.policy.reader.model.module.words.weight)
    assert not torch.equal(exported.model.words.weight, before)
    assert (exported.result["warm_start"]["test"] == run.result["final"]["test"]) == is_warm


def test_sb3s_agents_train_it(tmp_path):
    run = seqgym.train(**OPTIONS | {"agent": "sb3-ppo:n_envs=4,evaluations=1"}, out=tmp_path)
    assert records(run.folder)[-1]["kl"] > 0


def altered(change):
    class Altered(Decoder):
        def forward(self, *given):
            return change(super().forward(*given), *given)

    return Altered


def banned(logits):
    return logits.masked_fill(torch.arange(logits.shape[-1]) == 0, -torch.inf)


class Lazy(Decoder):
    def __init__(self, source_vocabulary, target_vocabulary):
        super().__init__(source_vocabulary, target_vocabulary)
        self.output = nn.LazyLinear(target_vocabulary)

    def forward(self, *given):
        return banned(super().forward(*given))


class BatchNormed(Decoder):
    def __init__(self, source_vocabulary, target_vocabulary):
        super().__init__(source_vocabulary, target_vocabulary)
        self.norm = nn.BatchNorm1d(target_vocabulary)

    def forward(self, *given):
        return self.norm(super().forward(*given).mT).mT


def test_lazy_layers_and_masked_logits_train_and_batch_norm_is_refused(tmp_path):
    given = {"model": Lazy, "agent": "a2c:entropy=0.1,kl=0.1,evaluations=1"}
    with pytest.raises(UsageError, match="later tokens in training mode"):
        seqgym.train(**OPTIONS | given | {"model": BatchNormed}, out=tmp_path)
    run = seqgym.train(**OPTIONS | given, out=tmp_path)
    assert 0 < records(run.folder)[-1]["entropy"] < 2


class HidesIt(Decoder):
    def __init__(self, source_vocabulary, target_vocabulary):
        super().__init__(source_vocabulary, target_vocabulary)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, *given):
        logits = super().forward(*given)
        return logits + self.gate * logits.roll(-1, dims=1)


class Peeks(CachedDecoder):
    def states(self, encoded, tokens, mask):
        return super().states(encoded, tokens.flip(-1), mask)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (altered(lambda x, *_: x + x.mean(1, keepdim=True)), "Altered looks at later tokens"),
        (altered(lambda x, *_: banned(x + x.mean(1, keepdim=True))), "looks at later tokens"),
        (HidesIt, "HidesIt looks at later tokens"),
        (Peeks, "Peeks looks at later tokens"),
        (altered(lambda x, *_: x.transpose(0, 1)), r"shape \[4, 5, 7\].*here \[5, 4, 7\]"),
        (altered(lambda x, *_: x[:, -1]), r"\[rows, time, target_vocabulary\]"),
        (altered(lambda x, *_: (x, None)), "returned a tuple"),
        (altered(lambda x, *_: x / 0), "logits that are not finite"),
        (altered(lambda x, *_: x - x.mean(0)), "alone than in a batch"),
        (altered(lambda x, *_: nn.functional.dropout(x)), "other logits each time"),
        (altered(lambda x, *_: x.absent), r"Altered failed at line \d+.*AttributeError"),
        (f"{PATH}:widht=3", "Did you mean 'width'"),
        (f"{PATH}:width=0", "Decoder failed"),
        (nn.Tanh, "sizes of the two vocabularies"),
        (lambda source, target: 3, "must be a torch.nn.Module"),
        ("absent.Model", "no module 'absent'"),
    ],
)
def test_a_faulty_model_is_named_before_anything_is_written(tmp_path, model, message):
    with pytest.raises(UsageError, match=message):
        seqgym.train(**OPTIONS | {"model": model}, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_sb3s_policy_checks_it_too_and_reading_the_padding_is_refused():
    venv = sb3.make_vec_env("Tiny-v0")
    with pytest.raises(UsageError, match="looks at later tokens"):
        PPO(sb3.SequencePolicy, venv, policy_kwargs={"model": HidesIt})
    careless = altered(lambda x, source, *_: x * source.float().mean(1)[:, None, None])
    with pytest.raises(UsageError, match="reads the padding"):
        PPO(sb3.SequencePolicy, venv, policy_kwargs={"model": careless})


def test_a_recurrent_model_runs_without_cudnn_which_has_no_gradient_in_evaluation_mode():
    world, seen = world_of("Tiny-v0"), set()
    task = world.mdp.task
    architecture = Architecture.from_table(parse_model(Decoder))
    model = architecture.make(task.source_tokenizer, task.target_tokenizer)
    model.module.decoder.register_forward_hook(lambda *_: seen.add(torch.backends.cudnn.enabled))
    agent = agent_of("reinforce", world, Policy(model, task.target_tokenizer, task.max_length))
    agent.loss(agent.collect(world.batch(world.evenly_spaced(2))))
    assert (seen, torch.backends.cudnn.enabled) == ({False}, True)
