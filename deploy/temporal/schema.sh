#!/bin/sh
# Creates Temporal's two databases, or brings them up to this image's version. Reads SQL_PASSWORD.
set -eu

sql() {
    temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal --db "$database" "$@"
}

# Each step leaves alone what is already there.
migrate() {
    database=$1
    sql create
    sql setup-schema -v 0.0
    sql update-schema -d "/etc/temporal/schema/postgresql/v12/$2/versioned"
}

migrate temporal temporal
migrate temporal_visibility visibility
