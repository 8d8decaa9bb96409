# shellcheck shell=bash disable=SC2154 # `run` sets the shared variables.
# NATS, on ports base+23 to base+27.
