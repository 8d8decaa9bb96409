# Where the examples find their brokers. BINDER picks one, and only that one connects.
default-binder: ${BINDER:memory}
binders:
  rabbit: { url: "${RABBIT_URL:amqp://localhost:5672}" }
  kafka: { brokers: "${KAFKA_BROKERS:localhost:9092}" }
  pulsar: { url: "${PULSAR_URL:pulsar://localhost:6650}" }
