// Package compat has only tests. They run stock NATS clients against imago and against a real
// nats-server, and compare what the clients see.
//
// It is a module of its own, so that those clients stay out of imago's go.mod.
package compat
