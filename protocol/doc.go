// Package protocol defines what crosses the wire: the line grammar and its verbs, the replies, the
// error codes and the batch format, and the interfaces by which a transport meets the code that
// answers requests.
//
// It is pure. It opens no socket or file and imports no other package of imago.
package protocol
