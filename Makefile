PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint docs dbt constraints

demo: .venv/.installed
	$(BIN)/karhutla-dq demo

# The tests that say most for their time: rules, the engine, readers, config files, the gate and a client's round trip.
QUICK := rules project test_generated_pages.py \
	engine/test_run.py engine/test_plan.py engine/test_columns.py \
	readers/test_delimited.py readers/test_formats.py \
	koality/test_config.py cli/test_lint.py \
	warehouse/gate/test_gate.py \
	client/test_client.py::test_an_unchanged_table_is_not_read_again_and_an_append_is_read_alone

quick: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile $(addprefix karhutla_dq_tests/,$(QUICK))

test: .venv/.installed-dev
	$(BIN)/pytest -n auto --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the pages that are generated from the code.
docs: .venv/.installed
	$(BIN)/python -m karhutla_dq.project.reference > docs/config.md
	$(BIN)/python -m karhutla_dq.cli.reference > docs/commands.md
	$(BIN)/python -m karhutla_dq.rules.reference > docs/rule-types.md
	$(BIN)/python -m karhutla_dq.protocol.reference > docs/actions.md

# Real dbt, which the tests and benchmarks compare with. It has an environment of its own, so that the product cannot
# come to depend on it.
dbt: .venv/dbt/.installed

.venv/dbt/.installed: karhutla_dq_tests/dbt/requirements.txt constraints.txt | $(BIN)/python
	$(PYTHON) -m venv --clear .venv/dbt
	.venv/dbt/bin/pip install --quiet --requirement $< $$(grep -E '^(dagster|duckdb)==' constraints.txt)
	@touch $@

# Pins the newest versions that pyproject.toml allows.
constraints: $(BIN)/python
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv (once; a few minutes)"
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv, with the test tools (once; a few minutes)"
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# Superset's client needs an older SQLAlchemy than the other tests do.
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/superset-client flightsql-dbapi==0.2.2 sqlalchemy==1.4.54
	@touch $@ .venv/.installed
