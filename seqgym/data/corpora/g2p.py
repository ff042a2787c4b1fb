"""Words and their phones, from the SIGMORPHON 2021 shared task."""

import json
from dataclasses import dataclass
from functools import cache
from importlib import resources

from seqgym.core.settings import choose
from seqgym.data.corpora.downloads import Download, pair_of
from seqgym.data.examples import Corpus, CorpusSource

_URL = (
    "https://raw.githubusercontent.com/sigmorphon/2021-task1/"
    "821bcdece5a47820872215969f275004b0abe80c/data/"
)


@cache
def downloads() -> dict[str, Download]:
    """By language. `g2p.json` has each one's folder upstream, and the sha256 of its files."""
    table = json.loads((resources.files(__package__) / "g2p.json").read_bytes())
    return {
        language: Download(
            "g2p",
            f"{_URL}{row['folder']}/",
            {f"{language}_{part}.tsv": row[part] for part in ("train", "dev", "test")},
        )
        for language, row in table.items()
    }


@dataclass(frozen=True)
class G2p(CorpusSource):
    language: str = "fre"
    """The SIGMORPHON 2021 code. With 800 training words: ady, gre, ice, ita, khm, lav, mlt_latn,
    rum, slv, wel_sw. With 8,000: arm_e, bul, dut, fre, geo, hbs_latn, hun, jpn_hira, kor,
    vie_hanoi. With more: eng_us."""

    def __post_init__(self) -> None:
        choose("language", self.language, downloads())

    def stamp(self) -> tuple[str, ...]:
        return downloads()[self.language].paths()

    def read(self) -> Corpus:
        return downloads()[self.language].corpus(pair_of)
