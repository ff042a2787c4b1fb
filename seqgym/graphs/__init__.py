"""Running a function of tensors as a CUDA graph."""
