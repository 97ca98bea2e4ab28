"""Measures the operators against float64 and against eager PyTorch, for the main job, tests and benchmarks."""
