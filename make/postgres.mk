# Postgres with pgvector, from conda-forge, for the pgvector and migration tests. Needs micromamba.
POSTGRES := .tools/postgres/bin/postgres

.PHONY: postgres
postgres: $(POSTGRES)

$(POSTGRES):
	@command -v micromamba >/dev/null || { echo "make postgres needs micromamba on PATH" >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/postgres --channel conda-forge postgresql "pgvector>=0.8"
