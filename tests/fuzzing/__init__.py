"""The fuzzer behind `scripts/fuzz`. See docs/fuzzing.md."""
