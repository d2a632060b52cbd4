# Each recipe is one command that also works without `just`.

# Run the tests on SQLite
test *arguments:
    cargo test {{ arguments }}

# Run the tests on throwaway servers: `mysql`, `cluster`, `full`, `ignored`, or all four
test-services *arguments:
    scripts/test-services {{ arguments }}

# Measure a fresh server on `sqlite`, `mysql`, `cluster` or `full`
bench profile *arguments:
    scripts/bench {{ profile }} {{ arguments }}

# Run all that CI runs
ci:
    .ci/run
