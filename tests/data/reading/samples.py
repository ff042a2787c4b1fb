"""The pairs that the readers' tests write in many forms."""

import csv
import io
import json

from seqgym.data.examples import Example

PAIRS = [Example("Grüß dich!", ("Hello!",)), Example('"Ja", sagte er', ('"Yes," he said',))]
TSV = 'Grüß dich!\tHello!\n"Ja", sagte er\t"Yes," he said\n'
JSONL = "".join(json.dumps({"de": e.source, "en": e.references[0]}) + "\n" for e in PAIRS)
DE_EN = {"source": "de", "target": "en"}


def written(rows, delimiter=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **dialect).writerows(rows)
    return text.getvalue()


def sheet(delimiter=",", header=("de", "en"), **dialect):
    rows = [(e.source, *e.references) for e in PAIRS]
    return written([header, *rows] if header else rows, delimiter, **dialect)
