# Sets each key that becomes a native one on RabbitMQ, so that the binder checks them all.
spring:
  rabbitmq:
    host: broker
    port: 5673
    username: shop
    password: hunter2
    virtual-host: orders
    requested-heartbeat: 20
    connection-timeout: PT1.5S
    requested-channel-max: 100
    ssl.bundle: internal
  ssl.bundle.pem.internal:
    truststore.certificate: file:/etc/ca.pem
    keystore: { certificate: /etc/client.pem, private-key: /etc/client.key }
  cloud.stream:
    bindings:
      work-in-0: { destination: work, group: workers, consumer.concurrency: 2 }
      work-out-0: { destination: work, producer.required-groups: audit }
    rabbit:
      binder.connection-name-prefix: shop
      bindings:
        work-in-0.consumer:
          <<: &common
            prefix: shop.
            exchange-type: direct
            declare-exchange: true
            exchange-durable: true
            exchange-auto-delete: false
            delayed-exchange: true
            queue-name-group-only: true
            max-length: 50000
            max-length-bytes: 1000000
            overflow-behavior: reject-publish
            single-active-consumer: false
            ttl: 60000
            expires: 1500
            bind-queue: true
            binding-routing-key: a,b;c
            binding-routing-key-delimiter: ;
            queue-binding-arguments: { x-match: any, size: 5 }
            max-priority: 4
            lazy: true
            auto-bind-dlq: true
            dead-letter-exchange: failed
            dead-letter-exchange-type: topic
            dead-letter-routing-key: failed.work
            dead-letter-queue-name: parked
            declare-dlx: true
            dlq-ttl: 5000
            dlq-dead-letter-exchange:
            dlq-dead-letter-routing-key: again
            dlq-binding-arguments.kind: dead
            dlq-expires: "9000"
            dlq-max-length: 10
            dlq-max-length-bytes: 20
            dlq-max-priority: 3
            dlq-overflow-behavior: drop-head
            dlq-lazy: true
            dlq-single-active-consumer: true
          consumer-priority: 7
          max-concurrency: 5
          prefetch: 10
          durable-subscription: true
          consumer-tag-prefix: worker
        work-out-0.producer:
          <<: *common
          routing-key: unused
          routing-key-expression: headers.route
          delay-expression: 5000
          delivery-mode: NON_PERSISTENT
          alternate-exchange: { name: unrouted, exists: true }
