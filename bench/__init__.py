"""The benchmarks. Run `python -m bench --help`; docs/internals/benchmarks.md gives the method."""
