set positional-arguments

target := env("CARGO_TARGET_DIR", "target")
croft-lab := target / "debug/croft-lab"
lab := "ci/as-root " + croft-lab

# Lists the recipes
default:
    @just --list --unsorted

# Starts a lab, and narrates a PVC being provisioned, filled, expanded and deleted
demo:
    @ci/demo

# Runs lint, the unit and integration tests, and every scenario not tagged slow
test:
    @ci/test

# Runs all scenarios, or those named. Reuses a running lab, or else starts and stops one
e2e *ARGS: build
    @{{ lab }} run "$@"

# Kills the agent at each of its crash points, and cuts the power at each that follows a write
matrix *ARGS: build
    @{{ lab }} matrix "$@"

# Interleaves random operations with faults, and checks the outcome against a model
soak *ARGS: build
    @{{ lab }} soak "$@"

# Runs every scenario, the crash matrix and a soak. Goes on from what has passed with this build
test-all *ARGS: build
    @{{ lab }} all "$@"

# Runs scenarios on kind, inside a virtual machine. By default, those of the basic operations
test-kind *ARGS: build
    #!/bin/bash
    set -euo pipefail
    [[ " $* " == *" -- "* ]] || set -- "$@" -- --skip-tag slow --nodes 1 --jobs 2
    [[ $1 != -* ]] || set -- scenarios/{provision,quota,mount,expand,reclaim,refuse} "$@"
    {{ lab }} kind-in-vm "$@"

# Builds each released commit, and upgrades from it to this build under running pods
test-upgrade *ARGS:
    @ci/test-upgrade "$@"

# Runs the agent's native tests on a lab node, where quotas are real. Leaves the lab running
test-on-node *FILTERS: up
    @ci/test-on-node "$@"

# Runs the agent's native tests on an emulated arm64 machine, where quotas are real
test-arm64 *ARGS:
    @ci/packages arm64
    @ci/with-arm64 ci/arm64/test "$@"

# Builds a release, publishes it on loopback, installs it in a new lab, and runs the demo
test-release: (dist "localhost:5000/team") build
    @ci/release/test

# Runs all benchmarks, or those named. Reuses a running lab, or else starts and stops one
bench *ARGS: (agent "dist")
    @cargo build --locked --profile timing --package croft-harness
    @ci/as-root {{ target }}/timing/croft-lab --agent {{ target }}/x86_64-unknown-linux-gnu/dist/croft bench "$@"

# Starts a lab with the current agent installed, and leaves it running
up *ARGS: build
    @{{ lab }} up "$@"

# Removes the lab and every trace of it
down: harness
    @{{ lab }} down

# Runs kubectl against the lab
kubectl *ARGS:
    @{{ lab }} kubectl "$@"

# Runs the kubectl plugin against the lab
croft *ARGS: harness
    @{{ lab }} croft "$@"

# Runs a shell command as root on a node
node NAME +COMMAND:
    @{{ lab }} node "$@"

# Checks scenario files, with no cluster
check *PATHS: harness
    @{{ croft-lab }} check "$@"

# Says what this machine can run
doctor: harness
    @{{ lab }} doctor

# Builds the agent's image under this name, ready for `docker push`
image REFERENCE *ARGS: build
    @{{ lab }} image "$@"

# Builds a release into target/dist, for the registry path PREFIX
dist PREFIX *ARGS:
    @ci/packages release
    @ci/with-arm64 ci/release/dist "$@"

# On a Mac, builds the kubectl plugin for `dist --macos`
dist-macos:
    @ci/release/macos

# Pushes the image and the chart in target/dist. With `--key KEY`, signs them
publish *ARGS:
    @ci/packages release
    @ci/release/publish "$@"

# Checks formatting, lints and scripts
lint:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets --locked -- -D warnings
    git grep --untracked -lE '^#!/bin/(ba|busybox )?sh' -- ':!*.md' ':!*.rs' ':!*.yaml' | xargs shellcheck

# Checks which crate depends on which, the dependencies' licences and sources, and that there is one TLS provider
check-dependencies:
    #!/bin/bash
    set -euo pipefail
    ci/check-crates
    PATH=$PATH:target/cargo-deny/bin
    command -v cargo-deny >/dev/null || ci/download cargo-deny 0.19.0 target/cargo-deny
    cargo-deny --locked check licenses bans sources

# Type-checks the kubectl plugin for macOS
check-macos:
    @ci/check-macos

# Checks the GitHub workflows
check-workflows:
    #!/bin/bash
    set -euo pipefail
    PATH=$PATH:{{ target }}/actionlint/bin
    command -v actionlint >/dev/null || ci/download actionlint 1.7.12 {{ target }}/actionlint
    actionlint

# Checks the chart, that install.yaml is current, and the alert rules
check-deploy: harness
    #!/bin/bash
    set -euo pipefail
    helm=$({{ lab }} helm)
    "$helm" lint --quiet --strict agent/deploy/chart --set image=example.com/croft:1 \
        --set monitoring.podMonitor=true,monitoring.alerts=true,monitoring.dashboard=true
    ci/check-values "$helm"
    ci/render "$helm" | diff agent/deploy/install.yaml - || { echo 'run `just generate`' >&2 && exit 1; }
    PATH=$PATH:target/promtool/bin
    command -v promtool >/dev/null || ci/download promtool any target/promtool
    promtool test rules agent/deploy/alerts.test.yaml

# Installs both packages with cargo, and uses them from outside the checkout. Leaves the lab running
test-install: up
    @ci/test-install

# Rewrites the generated files
generate: harness
    ci/render "$({{ lab }} helm)" >agent/deploy/install.yaml
    {{ croft-lab }} schema >scenarios/schema.json

# Builds the harness, and the static agent that goes into the image
build: harness agent

[private]
prepare: harness
    @{{ lab }} prepare

[private]
agent PROFILE="release":
    @RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --profile {{ PROFILE }} --package croft-agent --bin croft --no-default-features --target x86_64-unknown-linux-gnu

# With the tests' features, so that both share one build of the dependencies
[private]
harness:
    @cargo build --locked --workspace --bins --examples
