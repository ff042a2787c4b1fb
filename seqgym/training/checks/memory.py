"""What to tell a user whose run has run out of memory."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqgym.core.errors import UsageError, is_out_of_memory
from seqgym.runs import folder as files
from seqgym.training.learner import Demand

WITHOUT_GRAPHS = " Adding --no-cuda-graph also frees the memory that CUDA graphs hold."


def release(error: BaseException) -> None:
    """Free the tensors that its traceback holds."""
    traceback.clear_frames(error.__traceback__)


def culprit(error: BaseException) -> str:
    """The sentence that names the user's part in which it occurred, if any, and a space."""
    return f"{vars(error).get('seqgym_blame', '')} ".lstrip()


def during_update(demand: Demand, phase: str, folder: Path, record: Mapping[str, Any]) -> str:
    """What the batch was and how to shrink it. `record` is the run's configuration."""
    table = record[phase]
    keys = ", ".join(f"{key} (now {table[key]})" for key in demand.keys if key in table)
    anew = f"lower {keys} or --max-length in a new run"
    batch = (
        f"The batch has {demand.rows}, with up to {demand.source_length:,} tokens in a source and "
        f"{demand.output_length:,} in an output."
    )
    if (now := table.get("accumulate")) is None:
        return f"{batch} To shrink it, {anew}."
    if not demand.most_pieces:
        return f"{batch} It was being collected, which accumulate does not split, so {anew}."
    if demand.most_pieces <= now:
        return f"{batch} With accumulate={now} each piece is one source already, so {anew}."
    raised = {phase: f"accumulate={min(demand.most_pieces, 2 * now)}"}
    resume = files.how_to_resume(folder, record, raised)
    return f"{batch} Raise accumulate (now {now}), or {anew}. {resume}"


@contextmanager
def explaining_memory(device: object) -> Iterator[None]:
    """For whatever a run does outside its updates."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        release(error)
        raise UsageError(
            f"{culprit(error)}The run ran out of memory on {device} outside an update, where "
            "batch_size and accumulate do not count. Free some memory and repeat the command with "
            "--resume, or use a smaller model, shorter sources or a lower --max-length."
        ) from error
