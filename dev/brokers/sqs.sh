# shellcheck shell=bash disable=SC2154 # `run` sets the shared variables.
# An emulator of SQS and SNS, on port base+28.
