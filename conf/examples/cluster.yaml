# One broker of a cluster. Copy the file for each of the others, and change its addresses, its data
# folder and its broker_id. Keep the shard to add a replica; change it to add a shard.

listen: 127.0.0.1:4272
advertise: 127.0.0.1:4272  # what clients and other brokers are given; needed if listen is 0.0.0.0
http: 127.0.0.1:4273
data: data/1

topics:
  - name: "*"
    partitions: 4          # on each shard

cluster:
  zookeeper: [127.0.0.1:2181]
  root: /imago             # another root is another cluster
  broker_id: 1
  shard: a                 # default: the broker id, so a shard of its own
  session_timeout: 4s      # a silent master is replaced after this long
  min_in_sync: 0           # the fewest copies of a commit; 0: half the shard's brokers, rounded up
  replica_reads: 40%       # readers further behind go to a replica: a share of memory, a size or off
