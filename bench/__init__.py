"""The benchmarks. Run `python -m bench --help`; docs/reference/performance.md gives the method."""
