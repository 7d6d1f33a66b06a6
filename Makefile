ISOPLUG = cargo run --quiet --locked --
FEATURES = $(shell sed -n 's/^default = //p' Cargo.toml | tr -d '[]",')

.PHONY: demo test test-install lint lint-features bench soak v8 chromium

demo: v8
	cargo build --locked
	$(ISOPLUG) inspect --home target/demo examples/plugins
	@echo && cat examples/demo.jsonl && echo
	$(ISOPLUG) run --home target/demo examples/plugins < examples/demo.jsonl

test: v8 node_modules chromium
	cargo test --locked

# Builds the last commit four times, outside the checkout.
test-install: v8
	scripts/test-install

lint: v8 node_modules lint-features
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- --deny warnings
	RUSTDOCFLAGS="--deny warnings" cargo doc --locked --no-deps
	npm run --silent lint

# No feature, then each alone.
lint-features: v8
	for feature in '' $(FEATURES); do \
	  cargo clippy --locked --package isoplug --no-default-features --features "$$feature" -- --deny warnings || exit; \
	done

# JSON=FILE also writes the figures there.
bench: v8 benches/peers/node_modules target/peers
	cargo bench --locked --bench speed -- $(if $(JSON),--json "$(JSON)")

target/peers:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge nodejs=26.10.0 deno=2.8.0

benches/peers/node_modules: benches/peers/package-lock.json
	cd $(@D) && npm ci
	@touch $@

# For example: make soak SOAK="0.1 process"
soak: v8
	cargo bench --locked --bench soak -- $(SOAK)

v8:
	@scripts/ensure-v8

chromium:
	@scripts/ensure-chromium

node_modules: package-lock.json
	npm ci --ignore-scripts
	@touch $@
