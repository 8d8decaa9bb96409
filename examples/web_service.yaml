bindings:
  jobs-out:
    destination: ${PREFIX:example}-primes
    producer: { key: "payload:below", send-timeout: 5s }
  jobs-in:
    destination: ${PREFIX:example}-primes
    group: counters
    consumer: { concurrency: 2, distribution: spread, timeout: 1m }
  results-out:
    destination: ${PREFIX:example}-prime-counts
    producer: { required-groups: [reports] }
