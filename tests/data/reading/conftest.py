import pytest

from seqgym.data.user_data import UserData


@pytest.fixture
def corpus(tmp_path):
    """Writes the files and reads the first, or `data` beside them, with an example for each row."""

    def corpus(files, data=None, **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        path = tmp_path / (next(iter(files)) if data is None else data)
        return UserData(data=path, **{"group": False, "keep_overlap": True} | options).read()

    return corpus


@pytest.fixture
def read(corpus):
    return lambda *given, split="all", **options: list(corpus(*given, **options).splits[split])
