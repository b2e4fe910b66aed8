# A published port reaches only a broker that listens on all of the container's addresses. That is
# refused until a file mounted over this one has users, or IMAGO_ALLOW_ANONYMOUS is true.
listen: 0.0.0.0:4272
http: 0.0.0.0:4273
