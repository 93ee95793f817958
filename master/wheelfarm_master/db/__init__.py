"""Postgres: the tables, the private cluster, connections and notifications."""
