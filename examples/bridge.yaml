defaults:
  destination: ${PREFIX:example}-events
bindings:
  rabbit-out: { binder: rabbit }
  rabbit-in: { binder: rabbit, group: bridge }
  kafka-out: { binder: kafka }
  kafka-in: { binder: kafka, group: "${PREFIX:example}-bridge" }
  pulsar-out: { binder: pulsar }
  pulsar-in: { binder: pulsar, group: printers }
