# Each recipe is one command that also works without `just`.

# Serve the demo from three replicas behind HAProxy, on throwaway MySQL and Redis
cluster *services:
    scripts/cluster {{ services }}

# Run the tests on SQLite
test *arguments:
    cargo test {{ arguments }}

# Run the tests on throwaway servers: `mysql`, `cluster`, `full`, `ignored`, `chaos`, or all five
test-services *arguments:
    scripts/test-services {{ arguments }}

# Fail over a Group Replication cluster, and run the previous release beside this one
test-slow *arguments:
    scripts/test-services slow {{ arguments }}

# Lint, type-check and test the client library, the web chat, the console and push notifications
test-web *files:
    scripts/test-web {{ files }}

# Test the Python package
test-python *arguments:
    cargo build --locked && scripts/test-python {{ arguments }}

# Validate the OpenAPI document, and use clients that are generated from it
test-generated *arguments:
    cargo build --locked && scripts/test-generated {{ arguments }}

# Run three replicas under random faults, and check what their clients saw
chaos seconds="60" seed="1":
    CHAOS_SECONDS={{ seconds }} CHAOS_SEED={{ seed }} scripts/test-services chaos

# The same on a release build, under as much load as the machine takes
chaos-long seconds="4200" seed="2":
    cargo build --locked --release && CHAOS_LOAD=$PWD/target/release/tidings CHAOS_SECONDS={{ seconds }} CHAOS_SEED={{ seed }} scripts/test-services chaos

# Lint and render the Helm chart, and run the binary as its pods would
test-chart *parts:
    cargo build --locked && scripts/services mysql redis -- scripts/test-chart {{ parts }}

# Try every route with generated requests, and check the answers against the OpenAPI document
fuzz cases="10" seed="1":
    scripts/fuzz {{ cases }} {{ seed }}

# Measure a fresh server on `sqlite`, `mysql`, `cluster` or `full`
bench profile *arguments:
    scripts/bench {{ profile }} {{ arguments }}

# Measure Tidings and Debian's ejabberd by turns
compare rounds="3":
    scripts/compare {{ rounds }}

# Measure `sqlite` or `cluster` over time, with many connections, and overloaded
stress profile *scenarios:
    scripts/stress {{ profile }} {{ scenarios }}

# Run all that CI runs
ci:
    .ci/run
