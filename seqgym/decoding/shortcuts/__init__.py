"""What a CPU saves by computing each distinct prefix once, behind `sample` and `score`."""
