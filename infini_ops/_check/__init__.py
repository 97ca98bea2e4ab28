"""Measures the operators against float64 and eager PyTorch, for the main job, tests and benchmarks."""
