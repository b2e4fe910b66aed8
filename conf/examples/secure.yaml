# A broker on a network, with TLS and users. The hashes below are of random passwords that nobody
# kept: replace them with your own.

listen: 0.0.0.0:4272
advertise: broker1.example.com:4272
http: 0.0.0.0:4273
data: /var/lib/imago/data

tls:                       # for clients, replication and HTTP
  cert: /etc/imago/broker.pem
  key: /etc/imago/broker.key
  ca: /etc/imago/ca.pem    # checks other brokers' certificates; default: the system's roots

users:                     # each right is a list of topic patterns
  - name: operator
    password_hash: "$2a$10$JlNtA0TTWTTqX6clpBvL7.D8RuqgBOkLzwKs3mrnPhkvxidG4rdtK"
    publish: ["*"]
    consume: ["*"]
    admin: ["*"]
  - name: shop
    password_hash: "$2a$10$KhVHVp1BpHp8Fhl6KfQYee8VE1Pih8r1PCaQJ/2BF8EepmBDwG.LW"
    publish: [orders]
  - name: billing
    password_hash: "$2a$10$vPMPqy8LKOLlXnTtD70Zr.mJDavQvvA6AqsqUoUwNNZPhiBGctZ8G"
    consume: [orders, "orders.*"]

# In a cluster, also give every broker the same IMAGO_CLUSTER_SECRET, and for digest ACLs
# IMAGO_CLUSTER_ZOOKEEPER_AUTH=user:password.
