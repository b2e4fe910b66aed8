# Every setting is in /usr/share/doc/imago/docs/configuration.md. After a change, run `imago reload`,
# which says what took effect and what needs `systemctl restart imago`.

# Only this machine can connect. To serve others, add users first: see security.md beside that page.
listen: 127.0.0.1:4272
http: 127.0.0.1:4273

# The messages are in /var/lib/imago/data: the service starts in /var/lib/imago.
data: data

topics:
  - name: "*"              # any topic is created on first use
    retention: {age: 7d}
