binders:
  db: { type: postgres, url: "${POSTGRES_URL}" }
bindings:
  orders-out: { producer: { outbox: db } }
  orders-in: { consumer: { inbox: db } }
  charges-out: { producer: { outbox: db } }
  charges-in: { consumer: { inbox: db } }
  takings-in: { destination: orders, group: accounting, consumer: { inbox: db, on-unknown-type: skip } }
  notices-out: { producer: { required-groups: [printing] } }
