import gymnasium as gym
import pytest

import seqgym
from seqgym.envs import cards


@pytest.fixture(autouse=True)
def _own_folder_and_registry(tmp_path, monkeypatch):
    (tmp_path / "legal").mkdir()
    (tmp_path / "legal" / "train.tsv").write_text("de\ten\nRecht\tlaw\n")
    monkeypatch.chdir(tmp_path)
    yield
    for env_id in [name for name in cards.descriptions if name.startswith("mine/")]:
        del gym.registry[env_id], cards.descriptions[env_id]


def test_registering_keywords(monkeypatch):
    for _ in range(2):  # As when a notebook cell runs again.
        assert seqgym.register("mine/A-v0", data="legal", source="en", target="de") == "mine/A-v0"
    monkeypatch.chdir("legal")
    assert gym.make("mine/A-v0").unwrapped.task.split("all")[0] == ("law", ("Recht",))
    assert gym.make_vec("mine/A-v0", num_envs=2).reset()[1]["index"].tolist() == [0, 0]
    assert "mine/A-v0" in seqgym.available("envs")


def test_a_cards_data_is_relative_to_the_card(tmp_path):
    (tmp_path / "legal" / "card.toml").write_text('id = "mine/B-v0"\ndata = "."\nmax_length = 9')
    seqgym.register("legal/card.toml", max_length=5)
    task = gym.make("mine/B-v0").unwrapped.task
    assert (task.split("all")[0].source, task.max_length) == ("Recht", 5)


@pytest.mark.parametrize(
    ("card", "message"),
    [
        ('data = "legal"', "needs an id"),
        ('id = "not an id"', "not an id"),
        ('id = "mine/C-v0"\nsorce = "de"', "Did you mean 'source'"),
        ('id = "mine/C-v0"\nmetric = "chrff"', "Did you mean 'chrf'"),
        ('id = "mine/C-v0"\nformat = 99', "Upgrade"),
        ('id = "seqgym/Copy-v0"', "already registered"),
        ('id = "CartPole-v1"', "already registered"),
        ("id = ", "not valid"),
    ],
)
def test_bad_cards_register_nothing(tmp_path, card, message):
    (tmp_path / "card.toml").write_text(card)
    with pytest.raises(seqgym.UsageError, match=message):
        seqgym.register("card.toml")
    assert "mine/C-v0" not in gym.registry
