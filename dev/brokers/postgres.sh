# shellcheck shell=bash disable=SC2154 # `run` sets the shared variables.
# PostgreSQL, on ports base+20 to base+22.
