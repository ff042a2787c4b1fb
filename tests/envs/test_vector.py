import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

from seqgym import UsageError
from seqgym.envs.vector import SequenceVectorEnv

EOS, A = 2, 4


def tiny(**keywords):
    return gym.make_vec("seqgym/Tiny-v0", num_envs=2, **keywords)


def test_the_reset_step_pays_nothing_and_ignores_its_action():
    envs = tiny()
    assert isinstance(envs, SequenceVectorEnv)
    envs.reset(options={"index": 0})
    envs.step([A, A])
    _, rewards, terminated, _, info = envs.step([EOS, A])
    assert (rewards.tolist(), terminated.tolist()) == ([1, 0], [True, False])
    assert info["_score"].tolist() == [True, False]
    observation, rewards, terminated, _, _ = envs.step([-1, A])
    assert (rewards.tolist(), terminated.tolist()) == ([0, 0], [False, False])
    assert observation["prefix_length"].tolist() == [[0], [3]]


def test_row_i_keeps_the_stream_of_seed_plus_i_for_many_episodes():
    envs = gym.make_vec("seqgym/Copy-v0", num_envs=2, autoreset_mode="same-step")
    drawn = [envs.reset(seed=10)[1]["index"]]
    drawn += [envs.step([EOS, EOS])[4]["index"] for _ in range(600)]
    for row in range(2):
        env = gym.make("seqgym/Copy-v0")
        expected = [env.reset(seed=None if n else 10 + row)[1]["index"] for n in range(601)]
        assert np.array(drawn)[:, row].tolist() == expected


def test_disabled_autoreset_with_a_mask_equals_gymnasiums_own():
    mode = AutoresetMode.DISABLED
    native = tiny(autoreset_mode=mode)
    sync = tiny(vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode})
    for call in [
        lambda envs: envs.reset(seed=[3, 9]),
        lambda envs: envs.step(np.array([A, EOS])),
        lambda envs: envs.reset(options={"reset_mask": np.array([False, True])}),
        lambda envs: envs.step(np.array([EOS, A])),
    ]:
        assert data_equivalence(call(native), call(sync), exact=True)
    with pytest.raises(ResetNeeded):
        native.step([A, A])


@pytest.mark.parametrize("mode", ["next-step", "same-step"])
def test_gymnasiums_episode_statistics_see_the_score(mode):
    envs = gym.wrappers.vector.RecordEpisodeStatistics(tiny(reward="delta", autoreset_mode=mode))
    envs.reset(options={"index": [0, 1]})
    envs.step(np.array([A, A]))
    assert envs.step(np.array([EOS, EOS]))[4]["episode"]["r"].tolist() == [1, 0]


def test_spawned_workers_find_the_id():
    envs = gym.make_vec(
        "seqgym:seqgym/Tiny-v0", 1, vectorization_mode="async", vector_kwargs={"context": "spawn"}
    )
    envs.reset(options={"index": 0})
    envs.step([A])
    assert envs.step([EOS])[1].tolist() == [1]
    envs.close()


def test_results_are_fresh_arrays():
    envs = tiny()
    observation, info = envs.reset(seed=0)
    kept = [*observation.values(), *info.values()]
    copies = [array.copy() for array in kept]
    for _ in range(6):
        envs.step([A, EOS])
    assert data_equivalence(kept, copies, exact=True)


@pytest.mark.parametrize("actions", [[A, 6], [A], [[A], [A]], [4.0, 4.0], A])
def test_bad_actions_move_no_row(actions):
    envs = tiny()
    envs.reset()
    with pytest.raises(UsageError, match="action"):
        envs.step(actions)
    assert envs.step([A, A])[0]["prefix_length"].tolist() == [[1], [1]]


def test_other_mistakes():
    with pytest.raises(ResetNeeded):
        tiny().step([A, A])
    with pytest.raises(UsageError, match="Did you mean 'same-step'"):
        tiny(autoreset_mode="same")
    with pytest.raises(UsageError, match="one for each of 2 rows"):
        tiny().reset(options={"index": [0, 1, 2]})


@pytest.mark.parametrize("metric", ["bleu", "chrf", "edit"])
@pytest.mark.parametrize("copied", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_a_copy_goes_on_by_itself_and_pays_the_same(metric, copied):
    envs = gym.make_vec("seqgym/Tiny-v0", num_envs=8, reward="delta", metric=metric)
    script = np.random.default_rng(0).choice([2, 4, 5], (20, 8))
    envs.reset(seed=0)
    envs.step(script[0])
    twin = copied(envs)
    first, second = ([each.step(actions)[1] for actions in script] for each in (envs, twin))
    assert np.any(first)
    np.testing.assert_array_equal(first, second)


def test_call_and_get_attr_give_what_gymnasiums_own_vector_environment_does():
    ours, theirs = (
        gym.make_vec("seqgym/Tiny-v0", 3, vectorization_mode=mode, render_mode="ansi")
        for mode in ("vector_entry_point", "sync")
    )
    for envs in (ours, theirs):
        envs.reset(seed=0)
        envs.step(np.array([4, 5, 4]))
    for name in ("action_masks", "oracle", "render"):
        np.testing.assert_array_equal(ours.call(name), theirs.call(name))
    np.testing.assert_array_equal(ours.call("oracle", "hamming"), theirs.call("oracle", "hamming"))
    np.testing.assert_array_equal(ours.action_masks(), theirs.get_attr("action_masks"))
    for name in ("task", "action_space", "observation_space", "render_mode"):
        assert ours.get_attr(name) == theirs.get_attr(name)
    with pytest.raises(AttributeError, match="vectorization_mode='sync'"):
        ours.call("reset")
