# A bounded work queue on RabbitMQ. If another client has declared the same topology, it is used as it is.
default-binder: rabbit
binders:
  rabbit:
    url: ${RABBIT_URL:amqp://localhost:5672}
    username: ${RABBIT_USERNAME:guest}
    password: ${RABBIT_PASSWORD:guest}

bindings:
  tasks-out:
    destination: tasks
    producer:
      required-groups: [workers]
      send-timeout: 5m                 # how long a send waits while the queue is full
      rabbit:
        exchange: tasks.exchange
        exchange-type: direct
        routing-key: tasks.run

  tasks-in:
    destination: tasks
    group: workers
    consumer:
      concurrency: 4
      prefetch: 4                      # one job per worker; the rest wait where any server can take them
      dead-letter:
        destination: tasks.dlq         # has no limit
      rabbit:
        exchange: tasks.exchange
        exchange-type: direct
        routing-keys: [tasks.run]
        queue: tasks.queue
        max-length: 50000
        overflow: reject-publish       # a full queue refuses new jobs, and drops none
        dead-letter-exchange: tasks.dlx
        dead-letter-routing-key: tasks.failed
        dead-letter-arguments: true    # x-dead-letter-exchange and x-dead-letter-routing-key
