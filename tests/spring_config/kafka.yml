# Sets each key that becomes a native one on Kafka, so that the binder checks them all.
spring:
  kafka:
    bootstrap-servers: [one:9092, two:9092]
    client-id: shop
    security.protocol: SASL_SSL
    ssl: { trust-store-location: "file:/etc/ca.pem", trust-store-type: PEM }
    properties:
      sasl.mechanism: SCRAM-SHA-512
      "[sasl.jaas.config]": >-
        org.apache.kafka.common.security.scram.ScramLoginModule required
        username="shop" password="hunter2";
    consumer:
      auto-offset-reset: latest
      fetch-max-wait: 1s
      fetch-min-size: 2KB
      heartbeat-interval: 2000
      isolation-level: READ_COMMITTED
      max-poll-interval: 10m
      max-poll-records: 50
      properties.client.rack: weakest
    producer: { acks: all, batch-size: 32KB, compression-type: lz4 }
  cloud.stream:
    instance-count: 3
    instance-index: 1
    bindings:
      work-in-0: { destination: work, group: workers, consumer.batch-mode: true }
      work-out-0:
        destination: work
        producer: { partition-count: 6, partition-key-expression: payload.id, required-groups: audit }
    kafka:
      binder:
        auto-create-topics: true
        auto-add-partitions: true
        min-partition-count: 2
        replication-factor: -1
        required-acks: -1
        configuration:
          client.rack: east
          client.dns.lookup: use_all_dns_ips
          metadata.max.age.ms: 180000
          connections.max.idle.ms: 180000
          reconnect.backoff: { ms: 100, max.ms: 2000 }
          retry.backoff: { ms: 100, max.ms: 2000 }
          socket.connection.setup.timeout.ms: 5000
          send.buffer.bytes: -1
          receive.buffer.bytes: 65536
          ssl.endpoint.identification.algorithm:
          max.request.size: 900000
          session.timeout.ms: 20000
        consumer-properties:
          key: { deserializer: org.apache.kafka.common.serialization.StringDeserializer }
          check.crcs: true
          fetch.max.bytes: 50000000
          max.partition.fetch.bytes: 2000000
        producer-properties: { delivery.timeout.ms: 60000, request.timeout.ms: 20000, retries: 0 }
      bindings:
        work-in-0.consumer:
          auto-rebalance-enabled: false
          reset-offsets: true
          enable-dlq: true
          dlq-name: parked
          dlq-partitions: 1
          dlq-producer-properties:
            compression-type: gzip
            configuration.linger.ms: 1
            topic: { replication-factor: 1, properties.retention.ms: 1000 }
          topic: { replication-factor: 3, properties.cleanup.policy: compact }
          configuration.fetch.min.bytes: 1000000000
        work-out-0.producer:
          sync: true
          message-key-expression: headers['id'].getBytes()
          buffer-size: 1024
          batch-timeout: 5
          compression-type: ZSTD
          topic.replicas-assignments: { 0: [1, 2], 1: [2, 3] }
multibinder.bindings.work-out-0.producer.partitioner: spring
