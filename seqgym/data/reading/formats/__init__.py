"""One reader for each file format. A library that only one of them needs is imported on use."""
